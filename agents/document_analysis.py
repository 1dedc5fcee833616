"""Answer a question from a folder of text files: plan, retrieve, summarise in parallel, write.

It needs no model: passages are ranked with BM25, and the answer quotes their best sentences.
"""

from collections import defaultdict
from pathlib import Path

from pydantic import BaseModel, Field

from _passages import bm25, passages_of, sentences_of, terms_of
from resilience import StepFailed, agent, tool, workflow

SAMPLES = Path(__file__).parent / "documents"
SUFFIXES = (".txt", ".md")
LARGEST_FILE_BYTES = 16 * 1024 * 1024
MOST_FILES = 10_000


class Plan(BaseModel):
    terms: list[str] = Field(min_length=1)
    most_passages: int = Field(default=8, ge=1, le=100)


class Passage(BaseModel):
    document: str
    text: str


class Retrieval(BaseModel):
    passages: list[Passage]
    searched: int
    # By file name: why it could not be read.
    unreadable: dict[str, str]


class Excerpts(BaseModel):
    document: str
    passages: list[str]


class Summary(BaseModel):
    document: str
    sentences: list[str]


class Report(BaseModel):
    answer: str
    sources: list[str]
    unreadable: dict[str, str]


@agent
def plan(question: str) -> Plan:
    """Choose the terms to search for."""
    terms = list(dict.fromkeys(terms_of(question)))
    if not terms:
        raise ValueError("The question has no word to search for.")
    return Plan(terms=terms)


@tool(read_only=True, dependency="documents")
def search_folder(folder: str | None, plan: Plan) -> Retrieval:
    """Rank every passage of every text file under the folder."""
    root = Path(folder).expanduser() if folder else SAMPLES
    passages, unreadable = [], {}
    files = _text_files(root)
    for path in files:
        name = path.relative_to(root).as_posix()
        try:
            if path.stat().st_size > LARGEST_FILE_BYTES:
                raise ValueError(f"it is over {LARGEST_FILE_BYTES // 2**20} MiB")
            passages += [(name, text) for text in passages_of(path.read_text("utf-8-sig"))]
        except UnicodeError:
            unreadable[name] = "it is not UTF-8 text"
        except (OSError, ValueError) as error:
            unreadable[name] = str(error)
    if len(unreadable) == len(files):
        name, why = next(iter(unreadable.items()))
        raise ValueError(f"No file in {root} can be read. {name}: {why}.")
    best = bm25([text for _, text in passages], plan.terms)[: plan.most_passages]
    found = [Passage(document=passages[index][0], text=passages[index][1]) for index in best]
    return Retrieval(passages=found, searched=len(files), unreadable=unreadable)


@agent
def retrieve(folder: str | None, plan: Plan) -> tuple[list[Excerpts], dict[str, str]]:
    """Gather the best passages by document, the best document first."""
    retrieval = search_folder(folder, plan)
    grouped = defaultdict(list)
    for passage in retrieval.passages:
        grouped[passage.document].append(passage.text)
    excerpts = [Excerpts(document=name, passages=texts) for name, texts in grouped.items()]
    return excerpts, retrieval.unreadable


@agent
def summarise(excerpts: Excerpts, terms: list[str]) -> Summary:
    """Keep the two sentences that say most about the terms, in their own order."""
    sentences = [sentence for text in excerpts.passages for sentence in sentences_of(text)]
    best = sorted(bm25(sentences, terms)[:2])
    return Summary(document=excerpts.document, sentences=[sentences[index] for index in best])


@agent
def write(summaries: list[Summary], unreadable: dict[str, str]) -> Report:
    """Join the summaries into an answer that cites its sources."""
    lines = [f"{' '.join(one.sentences)} [{one.document}]" for one in summaries]
    return Report(
        answer="\n".join(lines) or "The documents say nothing about that.",
        sources=[one.document for one in summaries],
        unreadable=unreadable,
    )


@workflow
def analyse_documents(question: str, folder: str | None = None) -> Report:
    """Answer a question from the .txt and .md files in a folder, or from the shipped samples."""
    chosen = plan(question)
    found, unreadable = retrieve(folder, chosen)
    summaries = summarise.map(
        found, key=lambda one: one.document[-200:], errors="collect", terms=chosen.terms
    )
    return write([one for one in summaries if not isinstance(one, StepFailed)], unreadable)


def _text_files(root: Path) -> list[Path]:
    if not root.is_dir():
        raise ValueError(f"{root} is not a folder.")
    files = []
    for path in root.rglob("*"):
        hidden = any(part.startswith(".") for part in path.relative_to(root).parts)
        if path.suffix.lower() in SUFFIXES and path.is_file() and not hidden:
            files.append(path)
        if len(files) > MOST_FILES:
            raise ValueError(f"{root} has more than {MOST_FILES:,} text files.")
    if not files:
        raise ValueError(f"{root} has no {' or '.join(SUFFIXES)} file.")
    return sorted(files)
