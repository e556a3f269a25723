"""The settings of the `evaluate` command, and what they ask for."""

import logging
import os
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from asr_app.batching.config import BatchConfig
from asr_app.checkpoint.file import Checkpoint
from asr_app.checkpoint.int8_cache import load_in
from asr_app.cli.schemas import EvaluationSettings
from asr_app.corpus.config import DataConfig, as_list
from asr_app.corpus.copies import twins
from asr_app.corpus.discovery.detection import read_corpus
from asr_app.corpus.splits import load_test_set
from asr_app.corpus.utterances import Corpus
from asr_app.decoding.config import DecodingConfig
from asr_app.errors import UserError
from asr_app.evaluation.evaluator import Evaluator
from asr_app.evaluation.matching import hypothesis_file, score_file
from asr_app.evaluation.report import REPORT_MARK, render_report
from asr_app.evaluation.result_files import check_results_folder, save_results
from asr_app.evaluation.results import Results
from asr_app.hardware.devices import choose_device, recognition_seconds
from asr_app.hardware.precision import Precision
from asr_app.outputs import has_mark, one_line, require_free, write_whole
from asr_app.paths import user_path
from asr_app.progress import ShowProgress
from asr_app.recognition.listener import recognition_precision
from asr_app.text.normalizer import TextNormalizer, report_tags
from asr_app.text.scoring_rules import Rules, scoring_rules
from asr_app.text.vocabulary import unseen_words, word_checksums

log = logging.getLogger(__name__)

_CPU_BATCH_SECONDS = 200


def run_evaluation(settings: EvaluationSettings, show: ShowProgress) -> None:
    """Prints each set's scores as they are ready, and with several sets, those of all together."""
    device = choose_device("device", settings.device)
    settings.wer.check(device.type)
    files = _files_of_other_systems(settings)
    data = settings.data
    used: dict[str, Any] = {"scoring": settings.scoring} | {key: getattr(settings, key) for key in files}
    if settings.checkpoint is None:
        checkpoint = None
        normalizer = TextNormalizer(**{key: value for key, value in asdict(settings.text).items() if value})
        rules = scoring_rules(settings.scoring, normalizer)
        used["text"] = asdict(normalizer)
    else:
        precision = recognition_precision(settings.precision.name if settings.precision else None, device)
        checkpoint = load_in(precision, Path(settings.checkpoint))
        language = settings.text.language or getattr(settings.decoding, "language", None)
        language = language or checkpoint.decoding.get("language")
        rules = scoring_rules(settings.scoring, checkpoint.normalizer, checkpoint.tokenizer, language)
        normalizer = checkpoint.normalizer
        evaluator = _evaluator(checkpoint, device, precision, settings, rules)
        used |= {"checkpoint": settings.checkpoint, "precision": evaluator.precision.name}
        used |= {"decoding": asdict(evaluator.decoding), "streaming": settings.streaming}
        if data.test is None and data.corpus is None:  # The run's own test set, under another root if one is given.
            data = data.with_test_source(checkpoint.test_set)
    corpora = _test_sets(data, str(settings.checkpoint), show)
    if checkpoint is not None and checkpoint.training_audio is not None:
        for corpus in corpora.values():
            corpus.heard = twins(corpus.sounds, checkpoint.training_audio.numpy()) >= 0
    out, report = _prepare_outputs(settings, corpora, files.values())
    scored = {key: score_file(path, corpora, rules, data.encoding) for key, path in files.items()}
    seen = _training_words(data, normalizer, checkpoint) if out or report else None

    sets: dict[str, Results] = {}
    for name, corpus in corpora.items():
        report_tags(normalizer, corpus.texts(), one_line(name))
        results = scored["hypotheses"][name] if checkpoint is None else evaluator(corpus, show)
        unseen = None if seen is None else unseen_words((u.reference for u in results.utterances), seen, normalizer)
        sets[name] = replace(results, baseline=scored.get("baseline", {}).get(name), unseen=unseen)
        print(f"== {one_line(name)}\n{sets[name]}\n" if len(corpora) > 1 else sets[name], flush=True)
    if len(sets) > 1:
        print(f"== All sets\n{Results.together(list(sets.values()))}", flush=True)
    if out:
        save_results(sets, out, used)
        log.info("Hypotheses and counts are in %s.", out)
    if report:
        title = str(settings.checkpoint or settings.hypotheses)
        write_whole({report: render_report(sets, title, report.parent, settings.report_options, show)})
        log.info("The report is %s.", report)


def _files_of_other_systems(settings: EvaluationSettings) -> dict[str, Path]:
    given = {key: text for key in ("hypotheses", "baseline") if (text := getattr(settings, key)) is not None}
    for key, text in given.items():
        if not user_path(text).exists():
            raise UserError(f"{key}={text} does not exist")
    return {key: hypothesis_file(user_path(text)) for key, text in given.items()}


def _evaluator(
    checkpoint: Checkpoint, device: torch.device, precision: Precision, settings: EvaluationSettings, rules: Rules
) -> Evaluator:
    decoding = DecodingConfig.changed(checkpoint.decoding, asdict(settings.decoding), checkpoint.traits.ctc_leads)
    decoding = decoding.resolved(checkpoint.heads, checkpoint.traits.is_greedy)
    decoding.require_effect(asdict(settings.decoding))
    if settings.streaming and (not checkpoint.model.streams or decoding.ctc_weight):
        raise UserError(
            "streaming=true needs a model that was trained with model.streaming, and no decoding.ctc_weight; any "
            "other stream decodes each utterance whole, as a file"
        )
    seconds = settings.batch.max_seconds or recognition_seconds(device, _CPU_BATCH_SECONDS)
    batching = BatchConfig(seconds, settings.batch.max_cells)
    parts = checkpoint, device, precision, decoding, settings.wer, batching, settings.data.workers, rules
    return Evaluator(*parts, streaming=settings.streaming)


def _training_words(data: DataConfig, normalizer: TextNormalizer, checkpoint: Checkpoint | None) -> np.ndarray | None:
    if data.train is None:
        stored = None if checkpoint is None else checkpoint.training_words
        return None if stored is None else stored.numpy()
    corpus, _ = read_corpus([user_path(path) for path in as_list(data.train)], data, "train")
    if not len(corpus):
        raise UserError(f"data.train={data.train} has no row that can be read")
    return word_checksums(map(normalizer, corpus.texts()))


def _test_sets(data: DataConfig, checkpoint: str, show: ShowProgress) -> dict[str, Corpus]:
    """By name: as much of the end of each path as tells it from the others."""
    if data.test is None:
        if (corpus := load_test_set(data, show)) is None:
            raise UserError(f"{checkpoint} was trained without a test set; give data.test=PATH")
        return {"test": corpus}
    given = as_list(data.test)
    paths = [Path(os.path.abspath(user_path(text))) for text in given]  # noqa: PTH100 (links are kept)
    stems = [
        path.parts if path.is_dir() else Path(str(path).removesuffix(".gz")).with_suffix("").parts for path in paths
    ]
    for parts in (stems, [path.parts for path in paths]):
        for depth in range(1, max(map(len, parts))):
            names = ["_".join(each[1:][-depth:]) for each in parts]
            if len(set(names)) == len(names):
                loaded = (load_test_set(replace(data, test=path), show) for path in given)
                return {name: corpus for name, corpus in zip(names, loaded, strict=True) if corpus is not None}
    raise UserError(f"data.test names a set twice: {', '.join(given)}")


def _prepare_outputs(
    settings: EvaluationSettings, names: Iterable[str], inputs: Iterable[Path]
) -> tuple[Path | None, Path | None]:
    """A place that cannot be written to must not wait for the decoding."""
    out, report = (None if text is None else user_path(text) for text in (settings.out, settings.report))
    if report and (report.is_dir() or report.suffix.lower() not in (".html", ".htm")):
        raise UserError(f"report={report} must name a file that ends in .html")
    if out:
        check_results_folder(out, names, inputs)
    if report:
        require_free("report", [report], is_ours=lambda path: has_mark(path, REPORT_MARK))
    for key, folder in (("out", out), ("report", report and report.parent)):
        try:
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"{key}: {folder} cannot be a folder ({error.strerror})") from None
    return out, report
