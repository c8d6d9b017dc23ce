"""What to change about a run, best first: from theory where it holds, and otherwise from trials."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from jaxgd.analysis.advice import Advice, as_python, changed, penalty_advice
from jaxgd.analysis.faults import UPHILL
from jaxgd.analysis.symptoms import Symptoms
from jaxgd.analysis.theory import Theory
from jaxgd.analysis.trials import Trial, Trials
from jaxgd.analysis.wording import coordinate, count, digits_apart, number, rounded
from jaxgd.execution.options import MOST_STEPS
from jaxgd.names import join
from jaxgd.validation import is_number

_MOST_ADVICE = 4
_PATIENCE = 10  # times the run's own work, up to which a promise to converge ranks above a lower loss
# A piece of advice with its trial, if there was one.
Tried = tuple[Advice, Trial | None]


class Remedies:
    def __init__(self, symptoms: Symptoms) -> None:
        self.symptoms, self.run, self.model = symptoms, symptoms.run, symptoms.model
        self.theory, settings = Theory(symptoms), symptoms.run.recipe.settings
        # The setting that holds the step size. A schedule, a step for each group or a built optimizer is scaled.
        self.size_name = "learning_rate" if is_number(settings.get("learning_rate")) else "step_scale"
        self.size = float(settings.get(self.size_name, 1))

    def ranked(self) -> tuple[Advice, ...]:
        run, symptoms, found = self.run, self.symptoms, list(self.stop_early())
        if run.reason == "saddle" or symptoms.without_gradient:
            found += self.nudge()
        if not symptoms.is_at_rest and not symptoms.is_beyond_settings:
            promised = [] if symptoms.is_rounded or symptoms.has_kink else list(self.theory)
            helpful, slight = self._helpful(list(self.tried(promised)))
            found += sorted([*self.float64(), *helpful, *promised], key=self._work) + slight
        found = found[:_MOST_ADVICE]
        if self.model.degeneracy and run.problem.structure.is_linear_model and self.theory.steepest > 0:
            # With no minimum at all it comes first. Among many minima, any will do for the loss.
            found.insert(0 if self.model.minimum is None else len(found), penalty_advice(run))
        for index, advice in enumerate(found):
            if advice.batch_size != run.options.batch_size:
                found[index] = replace(advice, text=f"{advice.text[:-1]}, without minibatches.")
        return tuple(replace(advice, paste=as_python(run, advice)) for advice in found)

    def is_worse_at_ten_times(self) -> bool:
        trial = self.trials.attempt(changed(self.run, "raise_step", settings={self.size_name: 10 * self.size}))
        return trial is not None and trial.score > self.own.score

    def _work(self, advice: Advice) -> float:
        """What it takes to converge, in the run's own worth. Anything within that is as good."""
        if advice.action == "reverse_step":  # the fault itself
            return 0
        if advice.expects != "converged":
            return _PATIENCE
        batch_size = self.run.options.batch_size
        rows = self.run.problem.rows / batch_size if batch_size and not advice.batch_size else 1
        return max(advice.steps * rows / max(self.run.options.steps, 1), 1)

    def stop_early(self) -> Iterator[Advice]:
        run, overfit = self.run, self.symptoms.overfit
        if overfit and overfit.best_step:
            text = f"Stop at step {overfit.best_step:,}, where {overfit.name} was best."
            yield changed(run, "stop_early", text, expects="better_metric", steps=overfit.best_step)
        elif self.symptoms.spike and 0 <= run.losses.min() < min(1e-3 * run.losses[0], 0.1 * run.loss):
            step = int(run.path_steps[run.losses.argmin()])
            text = f"Stop at step {step:,}, where the loss was {number(run.losses.min())}."
            yield changed(run, "stop_early", text, steps=step)

    def nudge(self) -> Iterator[Advice]:
        """Along the direction that curves down, or that has no gradient, whichever way the loss falls."""
        model, vectors = self.model, self.model.curvature.eigenvectors
        if model.is_network:
            return
        if vectors is not None and model.curvature.smallest < 0:
            index = int(np.argmax(np.abs(vectors[:, -1])))
        else:
            index = int(np.argmax((model.gradient(model.here) == 0) & (model.here == model.start)))
        move = np.zeros_like(model.here)
        move[index] = 0.01 * (abs(model.start[index]) or np.abs(model.start).max() or 1)
        move = min(move, -move, key=lambda each: model.loss(model.here + each))
        name = join("init", coordinate(self.run.problem.layout, index))
        value = float(f"{model.start[index] + move[index]:.4g}")
        text = f"Start a little to one side, with {name} = {number(value, 4)}."
        advice = changed(self.run, "nudge", text, {name: value})
        # A trial is refused where that start is out of bounds.
        is_allowed = not self.run.problem.is_constrained or self.trials.attempt(advice)
        if model.loss(model.here + move) < model.loss(model.here) and is_allowed:
            yield advice

    def float64(self) -> Iterator[Advice]:
        if self.symptoms.is_lost_in_rounding and self.run.options.dtype != np.float64:
            yield changed(self.run, "float64", "Use float64, which keeps such small steps.")

    @cached_property
    def trials(self) -> Trials:
        return Trials(self.run)

    @cached_property
    def own(self) -> Trial:
        """The run itself, on the trials' terms. It may go wrong later than a short trial would show."""
        whole = Trial.of(self.run)
        short = None if self.trials.is_whole else self.trials.attempt(changed(self.run, "own"))
        if short is None:
            return whole
        return short._replace(score=math.inf, loss=math.inf, is_hot=True) if whole.is_hot else short

    def tried(self, promised: list[Advice]) -> Iterator[Tried]:
        """The simplest changes come first."""
        run, symptoms = self.run, self.symptoms
        is_known = self.theory.rate is not None and bool(promised)
        if not run.steps or symptoms.is_rounded or (run.status == "settled" and symptoms.has_little_left):
            return
        standardised = []
        if symptoms.unscaled and not (promised and self.theory.covers_standardising):
            standardised = list(self.step_size(changed(run, "standardise")))
        if not is_known:
            sizes = list(self.step_size(changed(run, "step_size")))
            longer = [(each, self.trials.attempt(each) if self.trials.is_whole else None) for each in self.others()]
            yield from (pair for pair in longer if pair[0].action == "carry_on")
            yield from sizes
            yield from (pair for pair in longer if pair[0].action != "carry_on")
        yield from standardised

    def step_size(self, advice: Advice) -> Iterator[Tried]:
        """With the best step size that a search finds or, if none is affordable, ten times more or less."""
        if self.size_name == "step_scale" and self.run.problem.is_constrained and self.run.recipe.takes_prox:
            return  # a factor on an update that holds the proximal step would undo that step
        goes_uphill, start = self.symptoms.fault is UPHILL, self.own
        size = (self.size or 1e-3) * (-1 if goes_uphill else 1)
        is_changed = advice.action == "standardise" or goes_uphill or not self.size
        first = self.trials.attempt(replace(advice, settings={self.size_name: size})) if is_changed else start
        trial: Trial | None = None
        if first and self.trials.is_affordable:
            trials = self.trials.search(advice, self.size_name, size, first)
            size, trial = min(trials.items(), key=lambda item: (not item[1].has_converged, item[1].score))
            if self.model.is_network:  # of steps that train about equally well, the smallest is the safest
                enough = trial.score + 1e-3 * abs(trial.first - trial.score)
                size = min((each for each in trials if trials[each].score <= enough), key=abs)
                trial = trials[size]
        elif not is_changed and (start.is_hot or self.run.reason == "too_cold"):
            size = math.copysign(rounded(abs(size) * (0.1 if start.is_hot else 10)), size)
        what = "the step size" if self.size_name == "learning_rate" else "step_scale (a factor on every update)"
        settings = {} if size == self.size else {self.size_name: size}
        if advice.action == "standardise":
            text = f"Standardise x, and set {what} to {number(size)}" if settings else "Standardise x"
            yield replace(advice, text=f"{text}.", settings=settings), trial
        elif settings:
            action, verb = ("raise_step", "Raise") if size > self.size else ("lower_step", "Lower")
            if size * self.size < 0:
                action, verb = "reverse_step", "Reverse the sign: set"
            yield replace(advice, action=action, text=f"{verb} {what} to {number(size)}.", settings=settings), trial

    def others(self) -> Iterator[Advice]:
        run, symptoms = self.run, self.symptoms
        may_gain = symptoms.is_falling or symptoms.is_too_short
        if may_gain and not symptoms.prediction.step_is_zero and 4 * run.steps <= MOST_STEPS:
            yield changed(run, "carry_on", f"Carry on, for {count(4 * run.steps)} in all.", steps=4 * run.steps)
        is_restless = run.status == "oscillating" or run.reason in ("noise_floor", "kink", "edge_of_stability")
        if (is_restless or symptoms.spike) and self.size_name == "learning_rate" and self.size > 0:
            steps = min(2 * run.steps, MOST_STEPS)  # since the schedule halves the average step
            schedule = {"schedule": "cosine_decay_schedule", "init_value": self.size, "decay_steps": steps}
            text = f"Let the step size decay to 0 over {count(steps)}."
            settings = {f"learning_rate.{key}": value for key, value in schedule.items()}
            yield changed(run, "decay", text, settings, steps=steps)
        is_accelerated = run.recipe.takes_prox and run.settings.get("restart")
        suits_fista = run.problem.is_constrained and self.model.is_convex and not run.options.is_noisy_on(run.problem)
        if suits_fista and not is_accelerated and 0 < self.theory.steepest < math.inf:
            rate = rounded(0.95 / self.theory.steepest)
            text = f"Use fista with restarts, at a step size of {number(rate)}."
            yield changed(run, "fista", text, {"learning_rate": rate, "restart": True}, optimizer="fista")

    def _helpful(self, tried: list[Tried]) -> tuple[list[Advice], list[Advice]]:
        """What gains much, and what gains only a little. What gains nearly as much as the best keeps its order."""
        if not tried:
            return [], []
        own, floor = self.own, self.symptoms.floor if self.trials.problem is self.run.problem else 0
        before = min(own.score, own.first)
        least = 0.1 * abs(before - floor) if own.score >= floor else 0
        gains = [before - trial.score if trial and trial.loss < own.loss else 0 for _, trial in tried]
        slight = 1e-3 * min(abs(before - floor), own.first - before + max(gains))
        ranks, last_resorts = {}, []
        for index, ((advice, trial), gain) in enumerate(zip(tried, gains, strict=True)):
            # Any gain counts from the best advice or, once the run has settled, from the usual last touch.
            is_foremost = advice.action == "decay" if self.run.status == "settled" else gain == max(gains)
            if trial is None or gain > least:
                ranks[index] = -min(gain, 0.97 * max(gains))
            elif gain > max(slight, 0) and is_foremost:
                last_resorts.append(self._with_result(advice, trial))
        return [self._with_result(*tried[index]) for index in sorted(ranks, key=ranks.__getitem__)], last_resorts

    def _with_result(self, advice: Advice, trial: Trial | None) -> Advice:
        if trial is None:
            return advice
        if not self.trials.is_whole:
            return replace(advice, text=f"{advice.text} That did best in trials of {count(self.trials.steps)}.")
        if trial.has_converged and self.run.options.dtype == np.float64:
            return replace(advice, text=f"{advice.text} In a trial it converged.", expects="converged")
        reached = number(trial.loss, digits_apart(trial.loss, self.run.loss))
        return replace(advice, text=f"{advice.text} In a trial the loss reached {reached}.")
