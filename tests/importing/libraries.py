"""Hugging Face's and torchvision's models, with their default options but for the sizes."""

import functools
import tempfile

import torch
import torchvision.models as vision
import transformers
from torchvision.models.convnext import CNBlockConfig

transformers.logging.set_verbosity_error()

SIZES = {
    "vocab_size": 40,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
GROUPED = {"num_key_value_heads": 2}
SPARSE = GROUPED | {"moe_intermediate_size": 16, "num_experts": 6, "num_experts_per_tok": 3}
# With each are its head for language modelling, and its further sizes.
FAMILIES = {
    "Llama": ("ForCausalLM", GROUPED),
    "Mistral": ("ForCausalLM", GROUPED),
    "Qwen2": ("ForCausalLM", GROUPED),
    "Qwen3": ("ForCausalLM", GROUPED | {"head_dim": 16}),
    "GPT2": ("LMHeadModel", {}),
    "Bert": ("ForMaskedLM", {}),
}
# Before version 5, each expert is a module of its own.
STACKS_EXPERTS = int(transformers.__version__.split(".")[0]) >= 5
if STACKS_EXPERTS:
    FAMILIES |= {
        "Mixtral": ("ForCausalLM", GROUPED),
        "Qwen2Moe": ("ForCausalLM", SPARSE | {"shared_expert_intermediate_size": 24}),
        "Qwen3Moe": ("ForCausalLM", SPARSE),
    }

IDS = "input_ids=3x9:int64"
MASKED = f"{IDS} attention_mask=3x9:int64"
LABELLED = f"{MASKED} labels=3x9:int64"
LLAMA_3_1 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def make(family, head, **options):
    kind = getattr(transformers, family + head)
    return kind(kind.config_class(**SIZES | FAMILIES[family][1] | options))


def case(family, head, inputs, **options):
    return functools.partial(make, family, head or FAMILIES[family][0], **options), inputs


def pretrained(name):
    model = EXACT[name][0]()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        return type(model).from_pretrained(folder)


def on_meta(name):
    with torch.device("meta"):
        return EXACT[name][0]()


EXACT = {
    "Llama 3.1": case("Llama", "", IDS, rope_scaling=LLAMA_3_1, tie_word_embeddings=True),
    "Llama, YaRN": case("Llama", "", IDS, rope_scaling={"rope_type": "yarn", "factor": 4.0}),
    "Llama, one sequence": case("Llama", "ForSequenceClassification", "input_ids=1x9:int64"),
    "Mistral, window": case("Mistral", "", LABELLED, sliding_window=4),
    "Mistral, eager window": case(
        "Mistral", "", IDS, sliding_window=4, attn_implementation="eager"
    ),
    "Bert, answers": case(
        "Bert",
        "ForQuestionAnswering",
        f"{MASKED} token_type_ids=3x9:int64 start_positions=3:int64 end_positions=3:int64",
    ),
    "Bert, choices": case(
        "Bert", "ForMultipleChoice", "input_ids=3x2x9:int64 attention_mask=3x2x9:int64"
    ),
    "Bert, regression": case("Bert", "ForSequenceClassification", f"{IDS} labels=3", num_labels=1),
    "ViT": (lambda: vision.VisionTransformer(16, 8, 2, 2, 16, 24, 0.1, 0.1, 5), "3x3x16x16"),
    "ConvNeXt": (
        lambda: vision.ConvNeXt([CNBlockConfig(8, 16, 2), CNBlockConfig(16, None, 2)], 0.1),
        "3x3x16x16",
    ),
}
for name in FAMILIES:
    EXACT |= {
        f"{name}, base": case(name, "Model", IDS),
        f"{name}, labels": case(name, "", LABELLED),
        f"{name}, eager": case(name, "", MASKED, attn_implementation="eager"),
        f"{name}, classes": case(
            name, "ForSequenceClassification", f"{MASKED} labels=3:int64", pad_token_id=0
        ),
    }
for way in ("eager", "batched_mm") if STACKS_EXPERTS else ():
    EXACT[f"Mixtral, {way} experts"] = case("Mixtral", "", IDS, experts_implementation=way)
if STACKS_EXPERTS:
    wide = {"hidden_size": 128, "moe_intermediate_size": 96, "norm_topk_prob": True}
    EXACT["Qwen3Moe, wide"] = case("Qwen3Moe", "", IDS, **wide)
