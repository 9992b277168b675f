"""How a model's authors ask that its tokens be chosen."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from models.decoding import Sampling
from models.settings import COMPUTATION, Settings

# The other options of transformers' `generate` that change the text, and the value of each that
# leaves it alone.
NEUTRAL: dict[str, Any] = dict.fromkeys(("num_beams", "num_beam_groups", "num_return_sequences"), 1)
NEUTRAL |= dict.fromkeys(("typical_p", "guidance_scale", "encoder_repetition_penalty"), 1)
OFF = (
    *("min_length", "min_new_tokens", "max_time", "stop_strings", "top_h", "epsilon_cutoff"),
    *("eta_cutoff", "no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "bad_words_ids"),
    *("force_words_ids", "constraints", "suppress_tokens", "begin_suppress_tokens"),
    *("sequence_bias", "exponential_decay_length_penalty", "token_healing", "penalty_alpha"),
    *("watermarking_config", "dola_layers"),
)
FOR_BEAMS = "length_penalty", "diversity_penalty"
GENERATION_KEYS = *NEUTRAL, *OFF, *FOR_BEAMS, "top_k", "top_p", "repetition_penalty"


class Generation:
    """`temperature` is 0 unless the model asks to be sampled."""

    def __init__(
        self, sampling: Sampling, new_tokens: int | None = None, length: int | None = None
    ) -> None:
        self.sampling, self._new_tokens, self._length = sampling, new_tokens, length

    def max_tokens(self, longest_prompt: int) -> int:
        if self._new_tokens or self._length is None:
            return self._new_tokens or 128
        return max(self._length - longest_prompt, 1)


def transformers_generation(folder: Path) -> Generation:
    """Older models keep these settings in config.json."""
    own = (folder / "generation_config.json").exists()
    c = Settings.of(folder / ("generation_config.json" if own else "config.json"))
    samples, temperature = c.get("do_sample", bool, False), c.get("temperature", float, 1.0)
    sampling = Sampling(
        temperature * samples,
        max(c.get("top_k", int, 50 * (samples and "top_k" not in c.values)), 0) or None,
        c.get("top_p", float, None),
        min_p=c.get("min_p", float, None),
        repetition_penalty=c.positive("repetition_penalty", float, 1.0),
    )
    for key, value in NEUTRAL.items():
        c.only(key, value)
    for key in ("forced_bos_token_id", "forced_eos_token_id"):
        c.only(key, None)
    c.refuse_rest(among="|".join(OFF))
    if own:
        harmless = *FOR_BEAMS, "output_.*", "attn_implementation", "max_window_size"
        c.refuse_rest(*harmless, "renormalize_logits", among=COMPUTATION)
    # transformers used to write its own default of 20 into config.json.
    length = c.positive("max_length", int, None) if own else None
    return Generation(sampling, c.positive("max_new_tokens", int, None), length)


def gguf_generation(metadata: Mapping[str, Any], path: Path) -> Generation:
    c, prefix = Settings(metadata, path), "general.sampling."
    sampling = Sampling(
        c.get(f"{prefix}temp", float, 0.0),
        max(c.get(f"{prefix}top_k", int, 0), 0) or None,
        c.get(f"{prefix}top_p", float, None),
        min_p=c.get(f"{prefix}min_p", float, None),
        repetition_penalty=c.positive(f"{prefix}penalty_repeat", float, 1.0),
        penalty_window=c.get(f"{prefix}penalty_last_n", int, 64),  # llama.cpp's default
    )
    # Those two samplers are refused where they are switched on, and their tuning is idle otherwise.
    c.refuse_rest(".*xtc_threshold", ".*mirostat_(tau|eta)", among=f"{prefix}.*")
    return Generation(sampling)
