import bz2
import gzip
import io
import json
import unicodedata
import zipfile
from pathlib import Path

import pytest
from support import serving, shared_file

from evenbench.datasets import corpora
from evenbench.errors import InputError
from evenbench.util.files import sha256_of
from evenbench.util.progress import Progress
from evenbench.workloads.words import corpus, sources

TEXT = "The café's  well-known\u00a0owner, 42.\n\nहिन्दी ends\n"
PREPARED = "the café s well known owner\nहिन्दी ends\n"
DUMP = """<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.11/"><siteinfo><sitename>Site</sitename></siteinfo>
<page><title>A</title><ns>0</ns><revision><text>{{Box|a={{b}}}}[[File:A.jpg|thumb|A [[view]]]]The '''[[Cafe|café]]''''s
 well-known&amp;nbsp;owner&lt;ref name="x"&gt;{{cite}} note&lt;/ref&gt;, 42.
{| class="x"
| cell
|}
== हिन्दी ends ==
[[Category:Places]]</text></revision></page>
<page><title>B</title><ns>0</ns><redirect title="A"/><revision><text>#REDIRECT [[A]]</text></revision></page>
<page><title>Talk:A</title><ns>1</ns><revision><text>Chatter</text></revision></page></mediawiki>
""".replace("'s\n", "'s")


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def prepare(content, tokenizer="letters", tokens=None):
    Path("corpus").write_bytes(content if isinstance(content, bytes) else content.encode())
    return corpus.prepared(str(Path("corpus").absolute()), tokenizer, tokens, Progress())


FORMS = {
    "plain": TEXT,
    "CRLF and a BOM": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "no last newline": TEXT.strip(),
    "decomposed": unicodedata.normalize("NFD", TEXT),
    "UTF-16": TEXT.encode("utf-16"),
    "gz": gzip.compress(TEXT.encode()),
    "bz2": bz2.compress(TEXT.encode()),
    "zip": zipped({"b.txt": TEXT.partition("\n")[2], "a.txt": TEXT.partition("\n")[0], "__MACOSX/._a.txt": "\0"}),
    "extract": f'<doc id="1" url="x" title="Title">\n{TEXT}</doc>\n',
    "extract with tags in its lines": f'<doc id="1">{TEXT.strip()}</doc>',
    "JSON extract": json.dumps({"title": "Title", "text": TEXT}) + "\n",
    "dump": bz2.compress(DUMP.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_text_gives_the_same_tokens(home, form):
    prepared = prepare(FORMS[form])
    assert (prepared.text.read_text(), prepared.tokens, prepared.warnings) == (PREPARED, 8, [])


def test_other_tokenizers(home):
    assert prepare(TEXT, "ascii").text.read_text() == "the caf s well known owner\nends\n"
    assert prepare(TEXT + "</s>", "spaces").text.read_text() == "the café's well-known owner, 42.\nहिन्दी ends\n"


def test_one_long_line_is_cut_between_words_and_tokens_bounds_it(home):
    repeats = 3 * sources.PIECE // 16
    prepared = prepare("alpha beta,gamma " * repeats)
    assert prepared.vocabulary(1) == dict.fromkeys(["alpha", "beta", "gamma"], repeats)
    assert {len(line.split()) for line in prepared.text.read_text().splitlines()[:-1]} == {1000}
    assert prepare("alpha beta,gamma " * repeats, tokens=1501).vocabulary(501) == {"alpha": 501}


def test_damage_is_counted_and_the_rest_is_kept(home):
    prepared = prepare(b"good\xff\xfeword " + b"x" * 3 * sources.PIECE + b" end")
    assert prepared.text.read_text() == "good word end\n"
    assert prepared.warnings == [
        "has 2 places of invalid UTF-8, read as spaces.",
        "has 1 token of over 90 bytes, left out.",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(TEXT.encode())[:-12], "cut short or damaged"),
        (zipped({"a": TEXT})[:-30], "cut short or damaged"),
        (DUMP[:300], "line 2"),
        (FORMS["JSON extract"] + '{"id": "2", "te', "line 2"),
        (b"\x89PNG\0\0", "is not text"),
        (gzip.compress(gzip.compress(gzip.compress(b"deep"))), "compressed more than"),
    ],
    ids=["gz", "zip", "dump", "JSON", "image", "nested"],
)
def test_a_bad_corpus_is_refused_and_not_cached(home, content, message):
    with pytest.raises(InputError, match=message):
        prepare(content)
    assert not list(home.glob("data/*/"))


def test_an_empty_vocabulary_is_an_error(cli):
    Path("few.txt").write_text("too few words")
    assert "vocabulary is empty" in cli("run", "word2vec", "--set", "corpus=few.txt", status=2).stderr


def test_text8_is_verified_and_its_absence_names_the_ways_out(home, cli, monkeypatch):
    assert "--set corpus=sotu" in cli("data", "fetch", "text8", status=1).stderr
    Path("text8.zip").write_bytes(zipped({"text8": " anarchism originated as"}))
    with serving(".") as address:
        monkeypatch.setenv("EVENBENCH_TEXT8_URL", f"{address}/text8.zip")
        assert "checksum is wrong" in cli("data", "fetch", "text8", status=1).stderr
        monkeypatch.setattr(corpora, "TEXT8_SHA256", sha256_of(Path("text8.zip")))
        assert corpus.prepared("text8", "letters", None, Progress()).tokens == 3


def test_sotu_has_its_known_counts():
    prepared = corpus.prepared("sotu", "ascii", None, Progress())
    assert (prepared.tokens, len(prepared.vocabulary(5))) == (2_019_722, 11_768)


@pytest.mark.slow
def test_a_real_extract_has_its_known_counts(home):
    extract = shared_file("data/text/enwiki-20m.txt.bz2")
    prepared = corpus.prepared(str(extract), "ascii", None, Progress())
    assert prepared.warnings == ["has 1 token of over 90 bytes, left out."]
    assert (prepared.tokens + 1, len(prepared.vocabulary(5))) == (19_915_254, 77_046)
