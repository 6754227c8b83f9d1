"""A Hugging Face transformers classifier, encoder or image-text model."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from lastlayer.cache import Outputs
from lastlayer.cache.errors import InputError
from lastlayer.cache.paths import located
from lastlayer.serve_min import pixels
from lastlayer.serve_min.pixels import Preprocessing

from ..options import Say
from ..trained_with import crop_fraction, preprocessing_as, stated_preprocessing
from . import Request, loading, quietly, trial_input
from .heads import Layer, named_outputs
from .middle_layers import choose_layers, pooled, with_middle
from .torch_networks import (
    TorchBackbone,
    downloaded_commit,
    take_off_head,
    with_imagenet_names,
)

PREFIX = "hf:"
_IMAGE_TEXT_TYPES = ("siglip", "clip")
# Recorded, because earlier caches hold the image tower's output before it is made unit length.
_JOINT_SPACE = {"features": "unit image-text embedding"}
# Recorded, because int8 rounds differently with and without it.
_SCALED_TOKENS = {"int8": "tokens scaled"}
_PROMPTS_A_BATCH = 32
_LEVELS_OF_ROUNDING = 1.5  # some processors resize floats, where Pillow rounds after each axis


class Features(torch.nn.Module):
    """Pixels to a classifier's logits or an encoder's pooled embedding, then the middle."""

    def __init__(self, model: Any, resized: bool, blue_first: bool, joint_space: bool) -> None:
        super().__init__()
        self.model, self.blue_first, self.joint_space = model, blue_first, joint_space
        interpolates = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resized and interpolates else {}
        self.middle_layers: list[int] = []

    def outputs(self, pixels: torch.Tensor, hidden_states: bool) -> Any:
        run = self.model.get_image_features if self.joint_space else self.model
        pixels = pixels.flip(1) if self.blue_first else pixels
        options = self.options | ({"output_hidden_states": True} if hidden_states else {})
        return run(pixel_values=pixels, return_dict=True, **options)

    def blocks(self, result: Any, pixels: torch.Tensor) -> list[torch.Tensor]:
        """Each block's or stage's output, without class and register tokens."""
        config = getattr(self.model.config, "vision_config", self.model.config)
        states, patch = list(result.get("hidden_states", ())[1:]), getattr(config, "patch_size", 0)
        if not all(isinstance(state, torch.Tensor) and state.ndim in (3, 4) for state in states):
            return []
        if not (patch and isinstance(patch, int)):
            return states
        patches = (pixels.shape[2] // patch) * (pixels.shape[3] // patch)
        return [state[:, -patches:] if state.ndim == 3 else state for state in states]

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        result = self.outputs(pixels, hidden_states=bool(self.middle_layers))
        found = result.get("logits", result.get("pooler_output"))
        if found is None:
            states = result["last_hidden_state"]
            found = states[:, 0] if states.ndim == 3 else states.mean(dim=(2, 3))
        features: torch.Tensor = found if found.ndim == 2 else found.flatten(1)
        features = torch.nn.functional.normalize(features) if self.joint_space else features
        blocks = self.blocks(result, pixels)
        return with_middle(features, [blocks[place] for place in self.middle_layers])


class _TokenScaledLinear(torch.nn.Module):
    """A linear layer that brings each token within 1 before the product, and scales it back after.

    int8 has one step size for all tokens, and SigLIP 2's few huge ones would zero the rest.
    """

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        scale = tokens.abs().amax(dim=-1, keepdim=True).clamp(min=1)
        return torch.nn.functional.linear(tokens / scale, self.weight) * scale + self.bias


class TransformersBackbone(TorchBackbone):
    network: Features
    libraries = ("torch", "transformers")

    def __init__(self, request: Request) -> None:
        self.view, (self.name, revision) = request.view, request.name_and_revision()
        if request.checkpoint or located(request.model.removeprefix(PREFIX), Path()).is_dir():
            self.checkpoint = request.path(PREFIX)
            self.name, revision = PREFIX + self.checkpoint.name, None
        source = str(self.checkpoint or self.name.removeprefix(PREFIX))
        with loading(PREFIX + source), quietly():  # it would list each weight that is left out
            self._load(request, source, {"revision": revision, "trust_remote_code": False})
        self.revision = "" if self.checkpoint else downloaded_commit(source, revision)

    def _load(self, request: Request, source: str, how: dict[str, Any]) -> None:
        config = transformers.AutoConfig.from_pretrained(source, **how)
        saved_as = (config.architectures or [""])[0]
        classifies = "ForImageClassification" in saved_as
        reads_text = config.model_type in _IMAGE_TEXT_TYPES and not classifies
        defaults = _JOINT_SPACE | (_SCALED_TOKENS if request.int8 else {})
        self.trained_with = request.settings(defaults if reads_text else {}, "channels")
        joint_space, kind = "features" in self.trained_with, transformers.AutoModel
        if classifies:
            kind = getattr(transformers, saved_as, transformers.AutoModelForImageClassification)
        elif not joint_space:
            config = getattr(config, "vision_config", config)
        model, self.outputs = _pretrained(kind, source, config, how), None
        if joint_space:
            if request.prompts and (tokenizer := _tokenizer(source, how, request.say)):
                self.outputs = _zero_shot_head(model, tokenizer, request.prompts)
            self.lacks_tokenizer = bool(request.prompts) and self.outputs is None
            model.text_model = model.text_projection = None
        self.identify(model)
        if "int8" in self.trained_with:
            for name, layer in list(model.named_modules()):
                if isinstance(layer, torch.nn.Linear) and ".encoder." in name:
                    model.set_submodule(name, _TokenScaledLinear(layer))

        processor = transformers.AutoImageProcessor.from_pretrained(source, backend="pil", **how)
        if own := _preprocessing(processor):
            if "channels" in self.trained_with:
                raise InputError(f"{self.name}'s processor sets its channels; leave channels= out")
            spec, blue_first = preprocessing_as(self.trained_with, own), _is_blue_first(processor)
            resized = (spec.height, spec.width) != (own.height, own.width) or "size" in self.view
        else:
            reason = f"{type(processor).__name__} does more than resize, crop and normalise"
            spec, resized = stated_preprocessing(self.trained_with, reason), True
            blue_first = self.trained_with.get("channels") == "bgr"
        self.spec = request.viewed(spec)
        self.network = Features(model, resized, blue_first, joint_space).eval()
        trial = torch.from_numpy(trial_input(self.spec))
        with torch.no_grad():
            if classifies and (head := take_off_head(model, lambda: self.network(trial))):
                self.outputs = _labelled_head(head, request, config.id2label)
            features = self.network(trial)
            if not torch.allclose(features, self.network(trial), atol=1e-4):
                raise ValueError("it gives other features each time, as it masks at random")
            if request.middle:
                blocks = self.network.blocks(self.network.outputs(trial, hidden_states=True), trial)
                self.network.middle_layers = chosen = choose_layers(blocks)
                self.middle = [pooled(blocks[place]).shape[1] for place in chosen]
        self.width = features.shape[1] + sum(self.middle)


load = TransformersBackbone


def _tokenizer(source: str, how: dict[str, Any], say: Say) -> Any:
    """None if there is none to be had: the image tower is still of use."""
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **how)
        if len(tokenizer) > len(tokenizer.added_tokens_decoder):
            return tokenizer
        cause = "its files are missing"
    except (ImportError, OSError, ValueError, TypeError) as error:
        cause = str(error).strip().partition(". ")[0]
    say(f"{PREFIX}{source} reads no class names without its tokenizer: {cause}")
    return None


def _pretrained(kind: Any, source: str, config: Any, how: dict[str, Any]) -> Any:
    model, loaded = kind.from_pretrained(
        source, config=config, dtype=torch.float32, output_loading_info=True, **how
    )
    # transformers fills what the file lacks with random numbers.
    missing = sorted(key for key in loaded["missing_keys"] if "num_batches_tracked" not in key)
    if missing and all(key.startswith("pooler.") for key in missing):
        model.pooler = None
    elif missing:
        raise ValueError(f"its file lacks the weights {', '.join(missing[:3])}")
    return model.eval()


@torch.no_grad()
def _zero_shot_head(model: Any, tokenizer: Any, prompts: Mapping[str, str]) -> Outputs:
    """The layer that gives the model's logits for these texts from a unit image embedding."""
    length = model.config.text_config.max_position_embeddings  # SigLIP reads the last position
    tokens = tokenizer(
        list(prompts.values()), padding="max_length", truncation=True, max_length=length
    )
    batches = torch.tensor(tokens["input_ids"]).split(_PROMPTS_A_BATCH)  # type: ignore[no-untyped-call]
    texts = torch.cat([model.get_text_features(input_ids=ids).pooler_output for ids in batches])
    weight = torch.nn.functional.normalize(texts) * model.logit_scale.exp()
    bias = np.full(len(prompts), float(getattr(model, "logit_bias", 0)), np.float32)
    return Outputs(list(prompts), [""] * len(prompts), weight.numpy(), bias, zero_shot=True)


def _labelled_head(layer: Layer, request: Request, labels: dict[int, str]) -> Outputs:
    unnamed = all(name == f"LABEL_{index}" for index, name in labels.items())
    outputs = named_outputs(layer, request.classes, None if unnamed else labels)
    imagenet = with_imagenet_names(outputs)
    alike = sum(ours == theirs for ours, theirs in zip(outputs.names, imagenet.names, strict=True))
    # Names that are ImageNet's but for a few spellings get its ids and synonyms.
    return imagenet if alike >= 0.99 * len(outputs.names) else outputs


def _preprocessing(processor: Any) -> Preprocessing | None:
    """The resize and crop that reproduce the processor, found by trial, since each differs."""
    noise = np.random.default_rng(0).integers(48, 208, (30, 90, 3), np.uint8)
    photo = Image.fromarray(noise).resize((900, 300))
    expected = np.asarray(processor(photo, return_tensors="pt")["pixel_values"][0])
    square = processor(photo.resize((300, 300)), return_tensors="pt")["pixel_values"][0]
    if expected.ndim != 3 or expected.shape != square.shape:
        return None
    expected = expected[::-1] if _is_blue_first(processor) else expected
    height, width = expected.shape[1:]
    resample, size = getattr(processor, "resample", 2), getattr(processor, "size", None) or {}
    filter_name = Image.Resampling(resample).name.lower()
    mean, std = _mean_and_std(processor)
    plain = Preprocessing(height, width, 1.0, "squash", filter_name, mean, std, floor_margins=True)
    side = size.get("shortest_edge") or size.get("height") or height
    candidates = [
        replace(plain, crop_fraction=crop_fraction(height, resized), crop_mode=mode)
        for resized in (side, int(side / (getattr(processor, "crop_pct", 0) or 1)), side * 8 // 7)
        for mode in ("squash", "center")
    ]

    def levels_off(spec: Preprocessing) -> float:
        ours = pixels.normalise(pixels.crop(photo, spec)[None], spec)[0]
        return float(255 * (np.abs(ours - expected).max(axis=(1, 2)) * std).max())

    best = min(candidates, key=levels_off)
    return best if levels_off(best) <= _LEVELS_OF_ROUNDING else None


def _flat(processor: Any, colour: str) -> Any:
    """The three values that the processor makes of one colour."""
    made = processor(Image.new("RGB", (64, 64), colour), return_tensors="pt")["pixel_values"][0]
    return np.asarray(made[:, made.shape[1] // 2, made.shape[2] // 2], np.float64)


def _is_blue_first(processor: Any) -> bool:
    return bool(np.abs(_flat(processor, "red") - _flat(processor, "black")).argmax() == 2)


def _mean_and_std(processor: Any) -> tuple[tuple[float, ...], ...]:
    """Measured, since a processor may scale twice. Stated values that agree keep their digits."""
    order = -1 if _is_blue_first(processor) else 1
    black, white = (_flat(processor, colour)[::order] for colour in ("black", "white"))
    measured = np.array([-black, np.ones(3)]) / (white - black)
    normalises = getattr(processor, "do_normalize", False)
    stated = (processor.image_mean, processor.image_std) if normalises else (0, 1)
    scale = 255 * (processor.rescale_factor if getattr(processor, "do_rescale", False) else 1)
    stated_rows = np.array([np.broadcast_to(values, 3) for values in stated]) / scale
    agrees = np.allclose(stated_rows, measured, atol=1e-6)
    return tuple(map(tuple, (stated_rows if agrees else measured.round(6)).tolist()))
