"""Chooses the programs to run: a set that covers all pairs of feature values, or random ones."""

import random
from itertools import combinations

from .loss_forms import LOSS_FORMS
from .programs import FEATURES, OPTION_EXPRESSIONS, Program


def is_meaningful(program):
    """Whether the features fit together. A feature that is not chosen yet is None."""
    options, inputs, mode, shapes = program.options, program.inputs, program.mode, program.shapes
    transform, side_effect = program.transform, program.side_effect
    conflicts = [
        options == "positional" and inputs == "keyword",
        inputs in ("constant", "parameter") and shapes not in (None, "static", "data_dependent"),
        shapes == "dynamic_rank" and mode not in (None, "graph"),
        shapes == "dynamic_size" and mode in ("eager", "trace_network"),
        options in ("mutable", "tensor") and transform in ("jvp", "vjp"),
    ]
    # MindSpore rejects these combinations with any loss.
    conflicts += [
        transform == "vmap" and shapes in ("dynamic_rank", "data_dependent"),
        transform == "vmap" and side_effect in ("counter", "attribute", "numpy_metric", "assign"),
        transform == "vmap" and inputs in ("numpy_typed", "numpy_untyped"),
        transform == "training" and mode == "trace_network",
        transform == "jvp" and shapes in ("dynamic_size", "dynamic_rank"),
    ]
    if (form := LOSS_FORMS.get(program.loss)) is not None:
        conflicts += [
            options in (*OPTION_EXPRESSIONS, "property") and form.variable_option is None,
            options in (("mutable", "tensor", "derived") if form.is_class else ("subclass", "inline", "property")),
            inputs == "swapped" and form.input_kind != "regression",
        ]
    return not any(conflicts)


def list_pairs(program):
    return list(combinations([item for item in program._asdict().items() if item[1] is not None], 2))


def list_all_pairs():
    items = [(name, value) for name, values in FEATURES._asdict().items() for value in values]
    pairs = [(first, second) for first, second in combinations(items, 2) if first[0] != second[0]]
    return [pair for pair in pairs if _fits_some_loss(create_partial_program(pair))]


def create_partial_program(items):
    return Program(**(dict.fromkeys(Program._fields) | dict(items)))


def generate_random_program(seed):
    """Each feature has its plainest value in half of the programs, since the built-ins reject many combinations."""
    generator = random.Random(seed)
    while True:
        program = Program(
            *(
                generator.choice(values)
                if name in ("loss", "mode", "transform") or generator.random() < 0.5
                else values[0]
                for name, values in FEATURES._asdict().items()
            )
        )
        if is_meaningful(program):
            return program


def generate_pairwise_programs(seed=0):
    """Programs that together hold every meaningful pair of feature values, chosen greedily."""
    generator, programs = random.Random(seed), []
    uncovered_pairs = dict.fromkeys(list_all_pairs())
    while uncovered_pairs:
        program = create_partial_program(next(iter(uncovered_pairs)))
        for name in generator.sample(Program._fields, len(Program._fields)):
            if getattr(program, name) is None:
                candidates = [program._replace(**{name: x}) for x in getattr(FEATURES, name)]
                # A tie selects the plainer value.
                program = max(
                    filter(_fits_some_loss, candidates),
                    key=lambda candidate: sum(pair in uncovered_pairs for pair in list_pairs(candidate)),
                )
        programs.append(program)
        for pair in list_pairs(program):
            uncovered_pairs.pop(pair, None)
    return programs


def _fits_some_loss(program):
    return any(is_meaningful(program._replace(loss=loss)) for loss in ([program.loss] if program.loss else LOSS_FORMS))
