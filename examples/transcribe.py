"""Transcribes speech as it arrives: Silero VAD finds each utterance, and Whisper reads it."""

import argparse
import sys
import wave
from collections import deque
from collections.abc import Iterable, Iterator
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import gradfuse

Sound = NDArray[np.float32]

RATE = 16000
# The VAD takes a chunk of samples, after the last few of the chunk before.
CHUNK, CONTEXT = 512, 64
# In chunks: the silence that ends an utterance, and the sound that is kept before one.
PAUSE, LEAD = 16, 8
# Whisper reads 30 s at a time, and its decoder has 448 positions.
WINDOW, MOST_TOKENS = 30 * RATE, 440

LOG_MEL = """gradfuse 1
input sound: f32[480000]
input filters: f32[BANDS, 201]

mirrored = concat(sound[200:0:-1], sound, sound[-2:-202:-1], axis=0)
hann = 0.5 - 0.5 * cos(iota(400, f32) * 0.015707963267948967)
frames = unfold(mirrored, [0], [400], [160])[:-1] * hann
spectrum = dft(frames[..., None], onesided=true)
mel = log(max(filters @ transpose(sum(spectrum * spectrum, [2]), [1, 0]), 1e-10)) / log(f32(10))
output features = (max(mel, amax(mel) - 8) / 4 + 1)[None]
"""


def mel_filters(bands: int) -> NDArray[np.float32]:
    """Triangles of equal area on Slaney's scale, which is linear up to 15 mel at 1 kHz."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, bands + 2)[:, None]
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    low, peak, high, bins = edges[:-2], edges[1:-1], edges[2:], np.linspace(0, RATE / 2, 201)
    slopes = np.minimum((bins - low) / (peak - low), (high - bins) / (high - peak))
    return np.asarray(slopes.clip(0) * 2 / (high - low), np.float32)


def chunks(file: BinaryIO) -> Iterator[Sound]:
    with wave.open(file) as sound:
        if (sound.getframerate(), sound.getnchannels(), sound.getsampwidth()) != (RATE, 1, 2):
            sys.exit("error: the sound must have one channel of 16 bits at 16 kHz")
        while data := sound.readframes(CHUNK):
            samples = np.frombuffer(data, "<i2").astype(np.float32) / 32768
            yield np.pad(samples, (0, CHUNK - len(samples)))


def utterances(stream: Iterable[Sound]) -> Iterator[tuple[float, Sound]]:
    """Each with the second at which it starts, as soon as it has ended."""
    file = distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
    vad = gradfuse.load(str(file))
    state, context = np.zeros((2, 1, 128), np.float32), np.zeros(CONTEXT, np.float32)
    lead: deque[Sound] = deque(maxlen=LEAD)
    speech: list[Sound] = []
    start, silent = 0.0, 0
    for number, chunk in enumerate(stream):
        given = {"input": np.append(context, chunk)[None], "state": state, "sr": np.array(RATE)}
        outputs = vad.run(given)
        state, context = outputs["stateN"], chunk[-CONTEXT:]
        silent = 0 if outputs["output"].item() > 0.5 else silent + 1
        if not speech and not silent:
            start, speech = (number - len(lead)) * CHUNK / RATE, [*lead, chunk]
            lead.clear()
        else:
            (speech or lead).append(chunk)
        if speech and (silent == PAUSE or len(speech) == WINDOW // CHUNK):
            yield start, np.concatenate(speech)
            speech = []
    if speech:
        yield start, np.concatenate(speech)


class Whisper:
    def __init__(self, model: str, language: str) -> None:
        def fetch(name: str) -> str:
            return str(Path(model, name) if Path(model).is_dir() else hf_hub_download(model, name))

        self.log_mel = gradfuse.parse(LOG_MEL)
        self.encoder = gradfuse.load(fetch("onnx/encoder_model_quantized.onnx"))
        self.decoder = gradfuse.load(fetch("onnx/decoder_model_merged_quantized.onnx"))
        self.tokenizer = Tokenizer.from_file(fetch("tokenizer.json")).compile()
        words = ["endoftext", "startoftranscript", language, "transcribe", "notimestamps"]
        self.end, *self.prompt = (self.tokenizer.token_to_id(f"<|{word}|>") for word in words)
        if None in self.prompt:
            sys.exit(f"error: {model} has no language `{language}`")
        self.filters = mel_filters(80)

    def read(self, sound: Sound) -> str:
        padded = np.pad(sound, (0, WINDOW - len(sound)))
        features = self.log_mel.run({"sound": padded, "filters": self.filters})["features"]
        encoded = self.encoder.run({"input_features": features})["last_hidden_state"]
        inputs: dict[str, Any] = {"encoder_hidden_states": encoded}
        for name, (_, shape) in self.decoder.inputs.items():
            if name.startswith("past"):
                inputs[name] = np.zeros((1, int(shape[1]), 0, int(shape[3])), np.float32)
        tokens: list[int] = []
        while len(tokens) < MOST_TOKENS:
            inputs["input_ids"] = np.array([tokens[-1:] or self.prompt], np.int64)
            inputs["use_cache_branch"] = np.array([bool(tokens)])
            outputs = self.decoder.run(inputs)
            # Only the first step gives the keys and values of the encoder's frames.
            for name, cached in outputs.items():
                if name.startswith("present") and (".decoder." in name or not tokens):
                    inputs[name.replace("present", "past_key_values")] = cached
            tokens.append(int(outputs["logits"][0, -1].argmax()))
            if tokens[-1] == self.end:
                break
        return str(self.tokenizer.decode(tokens)).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sound", type=argparse.FileType("rb"), help="a WAV file, or - for a pipe")
    parser.add_argument("--language", default="en")
    parser.add_argument(
        "--model",
        default="Xenova/whisper-tiny",
        help="a name on Hugging Face, or a folder with its files",
    )
    args = parser.parse_args()
    whisper = Whisper(args.model, args.language)
    for start, sound in utterances(chunks(args.sound)):
        print(f"{start:6.1f} s  {whisper.read(sound)}", flush=True)


if __name__ == "__main__":
    main()
