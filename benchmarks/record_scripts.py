"""The scripts that `record_models.py` records. Each uses a model as its card shows.

python benchmarks/record_scripts.py NAME
"""

import sys
import time
from contextlib import contextmanager
from pathlib import Path

import torch
import transformers

TEXT = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text()
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@contextmanager
def timed():
    """The model's own work, without imports and loading."""
    start = time.perf_counter()
    yield
    print(f"model seconds: {time.perf_counter() - start}")


def show(result):
    print(f"result: {result.double().sum().item()!r}")


def tokens(name, count):
    return transformers.AutoTokenizer.from_pretrained(name)(TEXT[:2000], return_tensors="pt")[
        "input_ids"
    ][:, :count]


def generate(name, count=8, kind=transformers.AutoModelForCausalLM, **options):
    model, prompt = kind.from_pretrained(name, **options), tokens(name, 48)
    with timed():
        show(model.generate(prompt, max_new_tokens=count, min_new_tokens=count, do_sample=False))


def resnet():
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    with timed(), torch.no_grad():
        show(model(torch.randn(2, 3, 224, 224)))


def plain_resnet():
    """The layers of ResNet-18 with fresh weights, for which timm and torchvision are not needed."""
    widths = [64, 128, 256, 512]
    config = transformers.ResNetConfig(depths=[2] * 4, hidden_sizes=widths, layer_type="basic")
    model = transformers.ResNetModel(config).eval()
    with timed(), torch.no_grad():
        show(model(torch.randn(2, 3, 224, 224)).pooler_output)


def whisper():
    name = "openai/whisper-tiny"
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    sound = torch.sin(torch.linspace(0, 120, 48_000) ** 2).numpy()
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    with timed():
        features = extractor(sound, sampling_rate=16_000, return_tensors="pt").input_features
        show(model.generate(features, max_new_tokens=8, min_new_tokens=8, language="en"))


def bert():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model, tokenizer = (
        kind.from_pretrained(name) for kind in (transformers.AutoModel, transformers.AutoTokenizer)
    )
    batch = tokenizer([TEXT[:100], TEXT[:400]], padding=True, return_tensors="pt")
    with timed(), torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        show(model(**batch).last_hidden_state)


def vit():
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    with timed(), torch.no_grad():
        show(model(torch.randn(1, 3, 224, 224)).last_hidden_state)


def train():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name).train()
    optimizer, batch = torch.optim.AdamW(model.parameters()), tokens(name, 128).view(4, 32)
    with timed():
        for _ in range(2):
            loss = model(batch, labels=torch.tensor([0, 1, 1, 0])).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        show(loss)


SCRIPTS = {
    "smollm-float32": lambda: generate(SMOLLM, dtype=torch.float32),
    "smollm-bfloat16": lambda: generate(SMOLLM, dtype=torch.bfloat16),
    "smollm-eager": lambda: generate(SMOLLM, dtype=torch.bfloat16, attn_implementation="eager"),
    "resnet18": resnet,
    "resnet18-plain": plain_resnet,
    "whisper-tiny": whisper,
    "gpt2": lambda: generate("distilbert/distilgpt2"),
    "t5": lambda: generate("google-t5/t5-small", kind=transformers.AutoModelForSeq2SeqLM),
    "bert-autocast": bert,
    "vit": vit,
    "bert-training": train,
}

if __name__ == "__main__":
    torch.manual_seed(0)
    SCRIPTS[sys.argv[1]]()
