"""Every reader of users' text makes the same of the same bytes."""

import codecs
import json
from pathlib import Path

import pytest

from evenbench.embeddings.questions import read_analogies, read_pairs
from evenbench.embeddings.vectors import read_vectors
from evenbench.errors import InputError
from evenbench.flops.architectures import architecture_of
from evenbench.logparse.reading import read_job
from evenbench.study.document import read_document
from evenbench.util.progress import Progress
from evenbench.util.text import STREAM_HEAD_BYTES, decode
from evenbench.workloads.foundation.labelled_text import labelled_rows
from evenbench.workloads.serving import prompt_files, traces
from evenbench.workloads.serving.quality_eval import read_questions
from evenbench.workloads.words.sources import pieces

# In upper case, as questions of analogy and similarity come back.
WESTERN = ["KÖLN", "CAFÉ", "“A”", "IT\u2019S", "£5", "€3", "É", "×÷±§"]
OTHERS = ["日本語", "ПРИВЕТ", "😀"]
UNICODE = {
    "utf-8": str.encode,
    "utf-8 with a BOM": lambda text: text.encode("utf-8-sig"),
    "utf-16 LE": lambda text: codecs.BOM_UTF16_LE + text.encode("utf-16-le"),
    "utf-16 BE": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}
RESULT = '"duration": 2, "completed": 1, "output_throughput": 4, "total_input_tokens": 8, "total_output_tokens": 8'


def first_prompt(path):
    prepared = prompt_files.prepared(path, None, 100, None, Progress())
    return json.loads(Path(prepared.file).read_bytes())["prompt"]


def quoted_in_the_error(read):
    """For a reader that keeps no text."""

    def quoted(path):
        with pytest.raises(InputError) as caught:
            read(path)
        if "Save it as UTF-8" in str(caught.value):
            raise caught.value
        return str(caught.value).split("'")[1]

    return quoted


#: For each reader a file, in which WORD stands for the text, and how to get that text back.
WHOLE_FILES = {
    "study": ("name: WORD", lambda path: read_document(path).data["name"]),
    "prompts": ('{"prompt": "WORD"}\r\n', first_prompt),
    "prompts in an array": ('["WORD"]', first_prompt),
    "questions": ('{"prompt": "WORD", "answer": 1}', lambda path: read_questions(path)[0].prompt),
    "trace": ("time\nWORD\n", quoted_in_the_error(traces.read)),
    "labelled texts": ("text,label\r\nWORD,a\r\n", lambda path: next(labelled_rows(path, None, None))[0]),
    "pairs": ("a WORD 1", lambda path: read_pairs(path).pairs[0][1]),
    "analogies": ("a b c WORD\n", lambda path: read_analogies(path).sections["questions"][0][3]),
    "serving results": (
        f'{{"model_id": "WORD", {RESULT}}}',
        lambda path: read_job([path], Progress()).results[0].params["model"],
    ),
}
STREAMS = {
    "corpus": ("WORD\r\n", lambda path: "".join(pieces(path)).strip()),
    "vectors": ("WORD 0.5 0.5\r\n", lambda path: read_vectors(path).words[0]),
}


def saved(content):
    Path("file").write_bytes(content)
    return Path("file").absolute()


@pytest.mark.parametrize("form", UNICODE)
@pytest.mark.parametrize("reader", WHOLE_FILES | STREAMS)
def test_unicode_reads_alike_through_every_reader(home, reader, form):
    template, read = (WHOLE_FILES | STREAMS)[reader]
    words = WESTERN + OTHERS
    assert [read(saved(UNICODE[form](template.replace("WORD", word)))) for word in words] == words


@pytest.mark.parametrize("reader", WHOLE_FILES)
def test_windows_1252_reads_like_unicode(home, reader):
    template, read = WHOLE_FILES[reader]
    assert [read(saved(template.replace("WORD", word).encode("cp1252"))) for word in WESTERN] == WESTERN


@pytest.mark.parametrize("reader", WHOLE_FILES)
def test_bytes_that_are_no_text_are_refused_with_the_next_step(home, reader):
    template, read = WHOLE_FILES[reader]
    with pytest.raises(InputError, match=r"file is not text .* Save it as UTF-8"):
        read(saved(template.encode().replace(b"WORD", b"a\x81b")))


@pytest.mark.parametrize("content", ["Köln".encode("utf-16")[:-1], "Köln é".encode()[:-1], "Köln".encode("utf-32")])
def test_half_a_character_and_other_encodings_are_refused(content):
    with pytest.raises(InputError, match="Save it as UTF-8"):
        decode(content, "file")


@pytest.mark.parametrize(
    "text",
    ["", "\x1b[1ma\x01", "GIF89a", "a +AGEAYgBj- b", "Ã©", "<meta charset=windows-1252> é", "# coding: cp1252\né"],
)
def test_valid_utf8_is_never_taken_for_something_else(text):
    assert decode(text.encode(), "file") == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_only_accent_may_come_late(encoding):
    text = "plain words\n" * 100_000 + "Köln\n"
    assert decode(text.encode(encoding), "file") == text


@pytest.mark.parametrize("form", UNICODE)
def test_a_stream_reads_wherever_its_head_cuts_a_character(form):
    for length in range(STREAM_HEAD_BYTES):
        text = "a" * length + "😀\n"
        assert next(pieces(saved(UNICODE[form](text)))) == text


@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
def test_a_stray_byte_in_a_stream_costs_only_itself(mark):
    assert next(pieces(saved(mark + b"caf\xe9 " + "Köln\n".encode()))) == "caf\ufffd Köln\n"


def test_a_models_config_reads_in_utf16():
    config = '{"model_type": "gpt2", "n_embd": 64, "n_head": 4, "n_layer": 2, "vocab_size": 100}'
    assert architecture_of(str(saved(config.encode("utf-16")))) == architecture_of(str(saved(config.encode())))
