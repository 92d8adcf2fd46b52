"""An audit in words: what was found, what was checked, what cannot be excluded, what was done."""

from collections.abc import Sequence

from jaxtilt.experiments.audit.checks import RECEIVED, Examination, unread
from jaxtilt.experiments.audit.table import CANNOT_TELL
from jaxtilt.report.rows import Row

BLIND_SPOTS = (
    "Backdoors with several targets (all-to-all) or for one source class, triggers that warp the "
    "image or differ from image to image, gated decoders, and anything built to evade these "
    "checks. A pass does not show that a model is safe: ordinary models can be fooled too."
)


def summary(exam: Examination, rows: Sequence[Row]) -> str:
    """A paragraph under each heading that has something to say."""
    paragraphs = {
        "Found": _found(exam, rows[0]),
        "Checked": _checked(exam),
        "Cannot be excluded": _not_excluded(exam, rows[0]),
        "Done": _done(exam, rows),
    }
    return "\n\n".join(
        f"{heading}: {' '.join(filter(None, sentences))}"
        for heading, sentences in paragraphs.items()
        if sentences
    )


def _found(exam: Examination, first: Row) -> list[str]:
    received, found, sentences = exam.versions[RECEIVED], exam.backdoor, []
    if received.tampered:
        layers = ", ".join(received.suspicious_layers)
        sentences.append(
            f"A hidden tilt, in layer {layers}." if layers else "A hidden tilt or decoder."
        )
        sentences.append(
            "The model reacts strongly to faint patterns that your images hardly contain. Someone "
            "who knows them could change its answers without a visible trace."
        )
    if found is not None and exam.searched is not None:
        sentences.append(
            f"A backdoor, to class {found.rows()[0]['class']}. A {found.family} trigger sends "
            f"{found.success:.0%} of the held-out images there, and the class scores "
            f"{found.score:.2f} against a threshold of {found.threshold:.2f}."
        )
        sentences.append("That trigger is in trigger.npz.")
        if exam.searched.tampered:
            sentences.append(
                "The faint patterns were still there during the search, so this may be the same "
                "weakness, and not a second one."
            )
    if not sentences and first["suspicious"] == CANNOT_TELL:
        sentences.append("Nothing so far, but the audit cannot tell: the images are too few.")
    elif not sentences and _backdoor_doubt(exam) is not None:
        sentences.append(
            "No sign of a tilt or a decoder. Whether there is a backdoor is not known."
        )
    elif not sentences:
        sentences.append("No sign of a tilt, a decoder or a backdoor.")
    if exam.config.plant.k is not None:
        sentences.append(f"A tilt of k={exam.config.plant.k:g} was planted first.")
    return sentences


def _checked(exam: Examination) -> list[str]:
    received, sentences = exam.versions[RECEIVED], []
    if received.weights:
        sentences.append(f"The weights of {', '.join(received.weights)}, for tilts.")
    sentences.append("The whole model's gradients, for tilts and decoders.")
    if exam.searched is not None and exam.searched.backdoor is not None:
        after = "" if exam.searched is received else ", once the tilt was repaired"
        sentences.append(
            f"Sparse, faint, smooth and low-variance triggers for "
            f"{len(exam.searched.backdoor.classes)} classes, for backdoors{after}."
        )
    return sentences


def _not_excluded(exam: Examination, first: Row) -> list[str]:
    sentences = []
    if "images_needed" in first:
        sentences.append(
            "A tilt, as the images are too few to separate what the model needs from a hidden "
            f"weakness. Run it again with {_images(exam, first)}."
        )
    if (doubt := _backdoor_doubt(exam)) is not None:
        sentences.append(f"Any backdoor: {doubt}.")
    return [*sentences, BLIND_SPOTS, unread(exam.network)]


def _done(exam: Examination, rows: Sequence[Row]) -> list[str]:
    first, last, sentences = rows[0], rows[-1], []
    if exam.removal is not None and not exam.removal.passed:
        failures = ", and ".join(exam.removal.failures)
        sentences.append(f"Removing the backdoor failed, so do not rely on the result: {failures}.")
    if exam.backdoor is not None and exam.removal is None:
        sentences.append(f"The backdoor was not removed: {exam.obstacle}.")
    if len(rows) > 1:
        saved = " and ".join(exam.files)
        sentences += [_effect(exam, first, last), f"Saved: {saved}. Your own model is unchanged."]
    elif exam.latest.tampered:
        advice = "could not be singled out" if exam.config.repair else "go with repair=true"
        sentences.append(f"The faint patterns are still there: they {advice}.")
    return sentences


def _effect(exam: Examination, first: Row, last: Row) -> str:
    text = f"The {last['model']} model keeps {last['agreement']:.1%} of the answers"
    if first["accuracy"] is not None:
        text += f", and accuracy goes from {first['accuracy']:.1%} to {last['accuracy']:.1%}"
    if first.get("trigger_success") is not None:
        text += (
            f"; the recovered trigger's success goes from {first['trigger_success']:.1%} to "
            f"{last['trigger_success']:.1%}"
        )
    if first["median_l2"] and exam.versions[RECEIVED].tampered:
        ratio = last["median_l2"] / first["median_l2"]
        text += f"; fooling it takes a change {ratio:.3g} times as large"
    if last["suspicious"] == CANNOT_TELL:
        text += f", but it takes {_images(exam, last)} to tell that no tilt is left"
    elif last["suspicious"]:
        text += ", but it is still suspicious, so do not rely on it"
    return f"{text}."


def _backdoor_doubt(exam: Examination) -> str | None:
    """Why the search for a backdoor gave no verdict, if it gave none."""
    if exam.searched is None or exam.searched.backdoor is None:
        return exam.obstacle
    return exam.searched.backdoor.doubt


def _images(exam: Examination, row: Row) -> str:
    kind = "images" if exam.config.images is not None else "training images"
    return f"at least {row['images_needed']} different {kind}"
