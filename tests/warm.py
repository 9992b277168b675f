import sys


def codes_run(call):
    """The code of each Python frame that a call enters, once it is warm."""
    codes = []
    call()
    sys.setprofile(lambda frame, event, _: event == "call" and codes.append(frame.f_code))
    try:
        call()
    finally:
        sys.setprofile(None)
    return codes
