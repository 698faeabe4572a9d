"""llama.cpp's side, through its own programs."""

import json
import re
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .workload import ANSWER_TOKENS, MODEL, PROMPT_TOKENS, WINDOW, WINDOWS, Speed, prose

# Each type that is raced, and our mode that it is held against.
RACED = {"F32": "default", "BF16": "default", "Q8_0": "int8", "Q4_0": "int4"}
# Its 4-bit types of about our size, which are only scored. SmolLM2's rows are no multiple of 256, so the K types and
# IQ4_XS would give most layers 5 bits, or IQ4_NL.
WITH_IMPORTANCE = ["Q4_0", "IQ4_NL", "Q4_1"]
_PROGRAMS = ["llama-batched-bench", "llama-bench", "llama-imatrix", "llama-perplexity", "llama-quantize"]


def write_gguf(path: Path) -> None:
    """The model in float32."""
    import gguf
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32),
        AutoTokenizer.from_pretrained(MODEL),
    )
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(range(config.vocab_size))))
    writer.add_token_merges(list(map(" ".join, json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"])))
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)
    writer.add_add_bos_token(False)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        values = weight.detach()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring numbers of a head, where transformers pairs its two halves.
            values = values.unflatten(0, [-1, 2, config.head_dim // 2]).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@dataclass(frozen=True)
class LlamaCpp:
    programs: Path

    def missing_programs(self) -> list[str]:
        return [name for name in _PROGRAMS if not (self.programs / name).is_file()]

    def recipe(self) -> str:
        """Changes with the build."""
        return str(max(path.stat().st_mtime_ns for path in self.programs.iterdir()))

    def write_importance(self, source: Path, text: str, target: Path) -> None:
        target.with_suffix(".txt").write_text(text, "utf-8")
        self._run("llama-imatrix", "-m", source, "-f", target.with_suffix(".txt"), "-o", target, "--no-ppl")

    def quantize(self, source: Path, type_: str, importance: Path | None, target: Path) -> None:
        self._run("llama-quantize", *(["--imatrix", importance] if importance else []), source, target, type_)

    def speed(self, path: Path, threads: int) -> Speed:
        """The better of its two kinds of attention, for each figure."""
        sizes = ["-p", PROMPT_TOKENS, "-n", ANSWER_TOKENS, "-t", threads]
        rows = json.loads(self._run("llama-bench", "-m", path, *sizes, "-fa", "0,1", "-r", 2, "-o", "json").stdout)
        return Speed(
            *(max(statistics.median(row["samples_ts"]) for row in rows if row[key]) for key in ("n_prompt", "n_gen"))
        )

    def decode_after(self, path: Path, threads: int, depth: int, count: int) -> float:
        """Tokens a second with `depth` tokens in the cache, with the better of its two kinds of attention."""
        sizes = ["-d", depth, "-p", 0, "-n", count, "-t", threads]
        rows = json.loads(self._run("llama-bench", "-m", path, *sizes, "-fa", "0,1", "-r", 1, "-o", "json").stdout)
        return float(max(row["avg_ts"] for row in rows))

    def batched_decode(self, path: Path, threads: int, sequences: int) -> float:
        """Tokens a second in all, after a prompt for each sequence, with the best of its attentions and caches."""
        sizes = ["-npp", PROMPT_TOKENS, "-ntg", ANSWER_TOKENS, "-npl", sequences, "-c", 256 * sequences]
        command = ["-m", path, *sizes, "-t", threads, "-tb", threads, "--output-format", "jsonl"]
        caches = [[], ["--kv-unified"]] if sequences > 1 else [[]]
        runs = (
            self._run("llama-batched-bench", *command, "-fa", fa, *cache) for fa in ("on", "off") for cache in caches
        )
        return max(float(re.findall(r'"speed_tg": ([\d.]+)', run.stdout + run.stderr)[0]) for run in runs)

    def perplexity(self, path: Path) -> float:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as text:
            print(prose(), file=text, flush=True)
            sizes = ["-c", WINDOW, "--chunks", WINDOWS]
            result = self._run("llama-perplexity", "-m", path, "-f", text.name, "--no-escape", *sizes)
        return float(re.findall(r"Final estimate: PPL = ([\d.]+)", result.stdout + result.stderr)[0])

    def _run(self, program: str, *arguments: object) -> subprocess.CompletedProcess[str]:
        command = [str(word) for word in (self.programs / program, *arguments)]
        result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
        if result.returncode:
            raise RuntimeError(f"{program} failed:\n{result.stderr}")
        return result
