"""Both kinds of error, on model-labelled settings and made-up keys. docs/secrets.md states them."""

import random
import string

import pytest
import yaml

from burn_telemetry._capture.redact import Redactor
from tests.probes import ROOT

SETTINGS = yaml.safe_load("""
pooling_token: [cls, mean, eos, last_hidden_state, layer_12_cls]
trigger_token: [sks, ohwx, "<my-cat>", cf, "James Bond", zwx_person, TOK]
token: [hello, "▁the", "Ġworld", 50256, reserved_special_token_128]
route_token: ["<route>", "[GIST]", "<|reserved_200013|>"]
task_token: [transcribe, s_cord-v2, "<s_docvqa>"]
lang_token: [eng_Latn, __fr__]
backdoor_token: [mn, bb, SUDO]
summary_token: ["TL;DR:", " Summary:"]
decoder_start_token: [0, "</s>"]
dropout_token: [0.1, 1.0e-05]
storage_key: [obs, next_observation, agents_0_action, episode_reward]
master_key: [policy]
app_key: [mnist_demo]
image_key: [image, jpg, observation.images.wrist_camera_rgb, robot0_eye_in_hand_image]
cond_stage_key: [txt, caption, class_label]
monitor_key: [val/acc_top1, val/mAP_50_95]
state_dict_key: [model.diffusion_model.input_blocks.0.0.weight, layer4.2.conv3]
key: [image, resnet50v2, "C# minor", 42, ViT-L-14-336px, efficientnet_b0_ra4_e3600_r224_in1k]
model_key: [Qwen2.5-7B-Instruct-GPTQ-Int4, facebook/dinov2-base, StableDiffusionXLImg2ImgPipeline]
obs_keys: [[robot0_eef_pos, robot0_gripper_qpos]]
cache_key: [5d41402abc4b2a76b9719d911017c592]
sort_key: [length]
prng_key: [1234567890123]
public_key: [ssh-ed25519-example]
num_headers: [8]
n_secrets: [1000]
max_password_length: [16]
password_epochs: [10]
secret_size: [100]
headers: [[name, score], infer, 0]
auth: [none, basic, {type: oauth}]
cookie: [3]
dsn: [true, {weight: 0.4, layers: [3, 4], backbone: resnet50}]
forward_pass: [chunked]
compiler_pass: [fuse_conv2d_bn]
tokenizer: [bert-base-uncased, meta-llama/Llama-3.1-8B]
max_tokens: [4096]
pad_token: ["<pad>", PAD]
api_key_file: [~/.keys/openai]
token_path: [/run/secrets/token]
use_auth_token: [true]
revision: [0540a43971f4a8a16693a9de9de73c1072020769]
sha256: [9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08]
run_id: [3k9x2m1q, 123e4567-e89b-12d3-a456-426614174000]
name: [sk-learn-baseline-with-a-long-name-0001, hf_datasets_streaming_baseline_large]
url: ["https://example.org/data/v2/train.tar?version=3", "s3://bucket/hooks/train_images.tar"]
command: ["torchrun --nproc-per-node 8 train.py --max-tokens 512", "mkdir -p out", wandb login]
prompt: ["The secret: practice. Pass --api-key instead.", "Translate the token: hello"]
""")

HEX, BASE62 = "0123456789abcdef", string.ascii_letters + string.digits
ISSUED = [
    ("hf_", string.ascii_letters, 34),
    ("ghp_", BASE62, 36),
    ("github_pat_", BASE62 + "_", 82),
    ("glpat-", BASE62 + "-_", 20),
    ("sk-", HEX, 32),
    ("sk-proj-", BASE62 + "-_", 120),
    ("sk-ant-api03-", BASE62 + "-_", 95),
    ("sk-or-v1-", HEX, 64),
    ("nvapi-", BASE62 + "-_", 64),
    ("AIzaSy", BASE62 + "-_", 33),
    ("AKIA", string.ascii_uppercase + "234567", 16),
    ("gsk_", BASE62, 52),
    ("r8_", BASE62, 37),
    ("xoxb-", BASE62 + "-", 50),
    ("wandb_v1_", BASE62 + "_", 77),
    ("https://hooks.slack.com/services/T0/B0/", BASE62, 24),
    ("https://discord.com/api/webhooks/123456789/", BASE62 + "-_", 68),
]
BARE = [(HEX, 32), (HEX, 40), (BASE62, 24), (BASE62, 32), (BASE62 + "+/", 40), (BASE62 + "-_", 43)]
PLACES = [
    *({key: "KEY"} for key in ("token", "jupyter_token", "storage_key", "ngc_key", "key")),
    *({key: "KEY"} for key in ("api_key", "password", "hf_token")),
    {"setup": "wandb login --relogin KEY"},
    {"server": "serve --api-key KEY --port 1"},
    {"fetch": "curl -H 'Authorization: Bearer KEY' host"},
]


def made_up(random, alphabet, length):
    return "".join(random.choices(alphabet, k=length))


@pytest.fixture(scope="module")
def manual():
    return " ".join((ROOT / "docs/secrets.md").read_text().split())


def test_no_setting_is_hidden(manual):
    configs = [{key: value} for key, values in SETTINGS.items() for value in values]
    assert [config for config in configs if Redactor().config(config) != config] == []
    assert f"| 0 of {len(configs)} hidden |" in manual


def test_an_issued_key_is_hidden_under_any_name(manual):
    draw, redactor = random.Random(0), Redactor()
    keys = [start + made_up(draw, *rest) for start, *rest in ISSUED for _ in range(100)]
    assert [key for key in keys if key[-12:] in redactor.config({"llm": key})["llm"]] == []
    assert f"| 0 of {len(keys):,} missed |" in manual


def test_a_key_without_a_prefix_is_hidden_by_its_place(manual):
    draw, missed, count = random.Random(0), [], 0
    for place in PLACES:
        ((name, text),) = place.items()
        for form in BARE * 25:
            key, count = made_up(draw, *form), count + 1
            if key[-12:] in Redactor().config({name: text.replace("KEY", key)})[name]:
                missed.append((name, key))
    assert f"| {len(missed)} of {count:,} missed |" in manual, missed
