from baracuda_core.cli import main

main()
