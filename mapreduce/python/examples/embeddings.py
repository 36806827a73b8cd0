"""Adds a sentence embedding to each document, with a model that each process loads once.

Arguments: DOCUMENTS OUTPUT. It needs huggingface_hub, onnxruntime and tokenizers 1.0 or later.
"""

import sys

import numpy
import onnxruntime
import pyarrow
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

import chunkmill as cm

MODEL = "Xenova/all-MiniLM-L6-v2"


class Embed:
    def __init__(self) -> None:
        tokenizer = Tokenizer.from_file("tokenizer.json")
        tokenizer.padding, tokenizer.truncation = Padding(), Truncation(256)
        self.tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.model = onnxruntime.InferenceSession("model.onnx", options)
        cm.count_event("models loaded")

    def __call__(self, documents: pyarrow.Table) -> pyarrow.Table:
        encoded = self.tokenizer.encode_batch(documents["text"].to_pylist())
        ids, mask = numpy.array([it.ids for it in encoded]), numpy.array([it.attention_mask for it in encoded])
        tokens = self.model.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        sums = (tokens * mask[:, :, None]).sum(axis=1, dtype=numpy.float32)
        vectors = sums / numpy.linalg.norm(sums, axis=1, keepdims=True)
        return documents.append_column(
            "embedding", pyarrow.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        )


source, output = sys.argv[1:]
# The model's files travel with the job, so the nodes need no internet.
mill = cm.local(files=[hf_hub_download(MODEL, name) for name in ("tokenizer.json", "onnx/model.onnx")])
print(mill.read_jsonl(source).map_batches(Embed, rows=32, memory="1GiB").write_parquet(output))
