"""Verdicts on bfloat16 model code at default settings: on random inputs, and on real activations.

    python benchmarks/real_models.py [--only check|activations] [-k TEXT] [--keep FOLDER]

Hugging Face's RMS norm, RoPE, SwiGLU and eager attention, and PyTorch's fused attention, must pass.
The same with a bfloat16 accumulator, or a scale that is 5% off, must fail. The activations are
those of SmolLM2-135M-Instruct reading this project's docs. It needs PyTorch and transformers, and
downloads the model (270 MB).
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))
from support import report_of

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS = (0, 3, 12, 29)
"""The first, the last and two between, where a few activations are in the tens of thousands."""
TOKENS = 512
TEXT = Path(__file__).parents[1] / "docs" / "architecture.md"
KERNELS = Path(__file__).with_name("real_model_layers.py").resolve()
SCALED, ACCUMULATED = "_scaled_wrongly", "_with_a_half_accumulator"
SUBJECTS = {
    "rms_norm": ("rms_norm", [SCALED, ACCUMULATED]),
    "rope": ("rope", [SCALED]),
    "swiglu": ("swiglu", [SCALED]),
    "eager_attention": ("attention", [SCALED, ACCUMULATED]),
    "fused_attention": ("attention", [SCALED, ACCUMULATED]),
}
"""For each sound kernel, its op and the endings of the names of its faulty relatives."""
INPUTS = {
    "rms_norm": ("x", "gain"),
    "rope": ("unrotated", "cos", "sin"),
    "swiglu": ("gate", "up"),
    "attention": ("q", "k", "v"),
}
# Hugging Face's RoPE takes tables of one rank, in the dtype of the model.
LIMITS = {"rope": ["--input=bfloat16:b,h,n,64", *["--input=bfloat16:1,n,32:-1..1"] * 2]}


def kernels(text):
    """The name, the op and the status that is due."""
    for sound, (op, endings) in SUBJECTS.items():
        for ending in ("", *endings):
            if text in sound + ending:
                yield sound + ending, op, "failed" if ending else "passed"


def record_activations(folder):
    """Writes a file for each layer, and gives the model's epsilon."""
    import torch
    from safetensors.torch import save_file
    from transformers import AutoModel, AutoTokenizer
    from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

    model = AutoModel.from_pretrained(MODEL, dtype=torch.bfloat16).requires_grad_(False)
    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT.read_text(), return_tensors="pt").input_ids
    seen = {}
    for module in model.modules():
        module.register_forward_hook(lambda module, _, result: seen.update({module: result}))
    states = model(tokens[:, :TOKENS], output_hidden_states=True).hidden_states
    cos, sin = seen[model.rotary_emb]
    for number in LAYERS:
        layer = model.layers[number]
        attention, mlp = layer.self_attn, layer.mlp
        q, k, v = (
            seen[projection].unflatten(-1, (-1, attention.head_dim)).transpose(1, 2)
            for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
        )
        arrays = {"x": states[number], "gain": layer.input_layernorm.weight, "unrotated": q, "v": v}
        arrays["q"], arrays["k"] = apply_rotary_pos_emb(q, k, cos, sin)
        arrays["cos"], arrays["sin"] = cos.chunk(2, -1)[0], sin.chunk(2, -1)[0]
        arrays["gate"], arrays["up"] = seen[mlp.gate_proj], seen[mlp.up_proj]
        dense = {name: array.contiguous() for name, array in arrays.items()}
        save_file(dense, folder / f"layer{number}.safetensors")
    return model.config.rms_norm_eps


def on_activations(chosen, folder):
    args = {"rms_norm": {"epsilon": record_activations(folder)}, "attention": {"causal": True}}
    cases = [
        {
            "name": f"{name}, layer {number}",
            "op": op,
            "kernel": f"{KERNELS}:{name}",
            "pass_as": "torch",
            "inputs": [{"file": f"layer{number}.safetensors", "name": one} for one in INPUTS[op]],
            "args": args.get(op, {}),
        }
        for name, op, _ in chosen
        for number in LAYERS
    ]
    (folder / "activations.json").write_text(json.dumps({"cases": cases}, indent=1))
    results = report_of("run", folder / "activations.json", "-j", 1).cases
    dues = [due for *_, due in chosen for _ in LAYERS]
    return [(result.name, result, due) for result, due in zip(results, dues, strict=True)]


def on_random_inputs(chosen, seed):
    for name, op, due in chosen:
        flags = ["--op", op, "--dtype=bfloat16", "--pass-as=torch", "--seed", seed, "-x"]
        (result,) = report_of("check", f"{KERNELS}:{name}", *flags, *LIMITS.get(op, ())).cases
        yield f"{name}, check", result, due


def shown(verdicts):
    """Prints each verdict, and gives whether it is the right one."""
    for name, result, due in verdicts:
        # A faulty kernel that raises has not been shown to give wrong values.
        is_right = result.status == due and (due == "passed" or result.failure.kind == "mismatch")
        message = result.failure.message if result.failure else ""
        print(f"{'right' if is_right else 'WRONG'}  {result.status}  {name}  {message}", flush=True)
        yield is_right


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["check", "activations"])
    parser.add_argument("-k", default="", metavar="TEXT", help="only kernels with this in the name")
    parser.add_argument("--keep", type=Path, help="a folder to leave the activations and suite in")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chosen, verdicts = list(kernels(options.k)), []
    if not chosen:
        parser.error(f"no kernel has {options.k!r} in its name")
    if options.only != "check":
        with tempfile.TemporaryDirectory() as temporary:
            folder = options.keep or Path(temporary)
            folder.mkdir(parents=True, exist_ok=True)
            verdicts += shown(on_activations(chosen, folder))
    if options.only != "activations":
        verdicts += shown(on_random_inputs(chosen, options.seed))
    print(f"{sum(verdicts)} of {len(verdicts)} verdicts are right")
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main())
