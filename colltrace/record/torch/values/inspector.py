"""Checking a rank's calls and steps."""

import functools
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch._C._dynamo import eval_frame

from colltrace.format.journal import NotFinite
from colltrace.format.records import Group, Signature
from colltrace.record.guard import is_the_jobs, with_headroom
from colltrace.record.torch import ddp
from colltrace.record.torch.flags import CHECKED, INDEX_SHIFT
from colltrace.record.torch.operators import tensors_in
from colltrace.record.torch.session import Session
from colltrace.record.torch.values.ddp_models import DdpModel
from colltrace.record.torch.values.ledger import Ledger, Names
from colltrace.record.torch.values.optimizers import Members, WatchedOptimizer, parameters_of
from colltrace.record.torch.values.reader import FLOATS, is_finite_on_host
from colltrace.record.torch.values.replicas import EARLY_ROUNDS, Replicas
from colltrace.record.torch.values.results import Results
from colltrace.record.warning import message_of, warn_once

_REDUCTIONS = ("all_reduce", "reduce", "reduce_scatter")
_MOVEMENTS = ("all_gather", "all_to_all", "gather", "scatter", "broadcast", "send")
_FLOAT_NAMES = {str(dtype).removeprefix("torch.") for dtype in FLOATS}
_MAX_LOOKS = 8  # at the parameters, for a site that only moves data; it may pad with NaN by habit
_MAX_REASON_LENGTH = 140
_autograd_node = torch._C._current_autograd_node


@dataclass
class _Plan:
    """How the calls of one signature are checked."""

    call: Signature
    group: str
    members: Members
    reads_input: bool
    has_shared_result: bool
    model: Callable[[], DdpModel | None] | None = (
        None  # whose buckets they are, once one has been seen
    )
    elements: int = 0  # of such a bucket
    flags: int = 0  # how many inputs were not finite


class Inspector:
    """The value checks of one session; `session.Values` describes what the kernels ask."""

    def __init__(self, session: Session, secret: bytes, every: int) -> None:
        self.ledger = Ledger(session, secret)
        self._session, self._every = session, every
        self._models: weakref.WeakKeyDictionary[Any, DdpModel] = weakref.WeakKeyDictionary()
        self._owners: weakref.WeakValueDictionary[int, DdpModel] = weakref.WeakValueDictionary()
        self._optimizers: weakref.WeakKeyDictionary[Any, WatchedOptimizer]
        self._optimizers = weakref.WeakKeyDictionary()
        self._newest_calls: dict[Hashable, int] = {}  # by their members, and by their stack
        self._results = Results(every)
        self._maybe_local: weakref.WeakSet[Replicas] = weakref.WeakSet()
        self._has_local_steps = False
        self._flags = 0  # the inputs that call for a look at the parameters

    def guarded(self, action: Callable[..., Any], /, *args: Any) -> Any:
        """Run a check out of sight of torch's modes and compiler. An error ends only the checks."""
        prior = eval_frame.set_eval_frame(None)
        try:
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                return action(*args)
        except RecursionError:
            return None  # the job is at its limit, and one check is left out
        except Exception as error:
            if with_headroom(is_the_jobs, error):
                raise
            self._give_up(error)
            return None
        finally:
            eval_frame.set_eval_frame(prior)

    def plan(self, call: Signature, group: Group) -> int:
        """Prepare to check the calls of a signature, and return CHECKED; or 0, to leave them."""
        if call.op not in _REDUCTIONS + _MOVEMENTS or call.purpose in (
            "buffers",
            "setup",
            "object",
        ):
            return 0
        has_floats = not _FLOAT_NAMES.isdisjoint((call.dtype or "").split(","))
        if not has_floats and call.op != "all_reduce":
            return 0
        is_receiver = call.op == "broadcast" and call.root != self._session.recording.source.rank
        members = _members(group)
        is_shared = call.op == "all_reduce" and len(members) > 1
        plan = _Plan(call, group.id, members, has_floats and not is_receiver, is_shared)
        self._session.interned.setdefault(("plan", call.ref), plan)
        return CHECKED

    def check_input(self, call_id: int, ref: int, tensors: Any, is_finite: bool) -> int:
        """Check a call that is about to be made, and return its id. `is_finite`: that is known."""
        plan = self._session.interned.get(("plan", ref))
        if plan is None:
            return call_id & ~CHECKED
        call = call_id >> INDEX_SHIFT
        try:
            is_picked = plan.has_shared_result and self._results.picks(plan.group)
            is_routine = not is_picked and self._is_routine_bucket(plan, call, tensors, is_finite)
            if is_routine or not self.guarded(
                self._check, plan, call, tensors, is_finite, is_picked
            ):
                return call_id & ~CHECKED
        except BaseException:  # a signal handler has raised, so the call is off
            if plan.has_shared_result:
                self._results.give_back(plan.group)
            self._session.withdraw(call_id)
            raise
        return call_id

    def check_result(self, call_id: int) -> None:
        """Check a call that is done, or that this thread's stream has been put behind."""
        self.guarded(self._results.digest, self.ledger, call_id >> INDEX_SHIFT)

    def after_forward(self, model: Any) -> None:
        """Note a forward pass of a DDP model."""
        known = self._models.get(model)
        if known is None:
            members = self._members_of(model.process_group)
            known = self._models[model] = DdpModel(model, ddp.name_of(model), members, self._every)
            self._owners.update(dict.fromkeys(known.names, known))
            for watched in self._optimizers.values():
                watched.adopt(known)
        known.after_forward(model)

    def after_join(self, model: Any) -> None:
        """Count a model's rounds anew, since its ranks have run different numbers of them."""
        known = self._models.get(model)
        if known and known.replicas:
            known.replicas.rounds = EARLY_ROUNDS

    def before_step(self, optimizer: Any) -> None:
        """Take the digests of what an optimizer is about to update."""
        watched = self._optimizers.get(optimizer)
        if watched is None:
            watched = WatchedOptimizer(optimizer, self._members_of, self._every)
            self._optimizers[optimizer] = watched
            for model in self._models.values():
                watched.adopt(model)
        watched.before_step(self.ledger, optimizer, self._newest_calls)

    def after_step(self, optimizer: Any) -> None:
        """Note a step. It may have run its backward pass itself, in a closure."""
        self._results.held.clear()
        self.ledger.reader.deliver()
        watched = self._optimizers.get(optimizer)
        if watched is None:
            return
        rates = tuple(_rate(group.get("lr")) for group in optimizer.param_groups)
        for replicas in watched.replicas():
            replicas.note_step(self.ledger, id(optimizer), rates)
            if replicas.may_be_local_sgd:
                self._maybe_local.add(replicas)
                self._has_local_steps = True
        if watched.flags_seen != self._flags:
            watched.flags_seen = self._flags
            self.ledger.look_at_parameters(parameters_of(optimizer))

    def _is_routine_bucket(self, plan: _Plan, call: int, tensors: Any, is_finite: bool) -> bool:
        """Deal with a finite bucket that begins no round, as most calls of a DDP step are.

        Between large tensors the caches are cold, and `_check` takes longer than reading one.
        """
        model = plan.model() if plan.model else None
        if model is None or model.awaits_round:
            return False
        if not (is_finite or self.guarded(is_finite_on_host, tensors[0])):
            return False
        self.ledger.last_call = self._newest_calls[plan.members] = call
        model.take_bucket(plan.elements)
        return True

    def _check(
        self, plan: _Plan, call: int, argument: Any, is_finite: bool, is_picked: bool
    ) -> bool:
        """Check a call's input, and say whether its result is to be checked too."""
        tensors = [tensor for tensor in tensors_in(argument) if tensor.layout is torch.strided]
        if not tensors:
            return False
        self.ledger.last_call = call
        names = self._follow_replicas(plan, call, tensors)
        if plan.reads_input and not is_finite:
            report = functools.partial(self._flag, plan, call, self.ledger.scaler_update, names)
            self.ledger.reader.finiteness(tensors, report)
        if self._results.held:
            self._results.drop_those_in(tensors)
        if is_picked:
            self._results.hold(call, tensors)
        return is_picked

    def _follow_replicas(self, plan: _Plan, call: int, tensors: list[Any]) -> Names | None:
        """Learn what a call says of replicas. Gives the parameters of a bucket of DDP's."""
        op = plan.call.op
        if op != "send":
            self._newest_calls[plan.members] = call
        if plan.call.purpose == "gradients":
            model = self._reducing_model() if op == "all_reduce" else None
            if model is None or not plan.reads_input:
                return None
            if plan.call.owner and plan.call.shapes and len(tensors) == 1 and tensors[0].is_cpu:
                plan.model, plan.elements = weakref.ref(model), tensors[0].numel()
            return model.reduces(self.ledger, call, plan.members, tensors[0].numel())
        if self._has_local_steps and op in ("all_reduce", "broadcast"):
            for replicas in self._maybe_local:
                replicas.note_exchange(self.ledger, tensors[0].numel())
        if op == "all_reduce" and plan.call.reduce_op in ("sum", "avg"):
            site = plan.group, plan.call.stack
            self._newest_calls[site] = call
            for watched in self._optimizers.values():
                for tensor in tensors:
                    watched.look_for_gradient(tensor, plan.members, site)
        return None

    def _reducing_model(self) -> DdpModel | None:
        """The DDP model whose gradient this thread is accumulating, if any."""
        return self._owners.get(id(getattr(_autograd_node(), "variable", None)))

    def _flag(
        self, plan: _Plan, call: int, update: int, names: Names | None, found: NotFinite | None
    ) -> None:
        """Write what an input held, unless it is finite or the start of a minimum or maximum."""
        if found is None or (found is NotFinite.INFINITY and plan.call.reduce_op in ("min", "max")):
            return
        self.ledger.not_finite(call, found, update, names)
        plan.flags += 1
        if plan.call.op in _REDUCTIONS or plan.flags <= _MAX_LOOKS:
            self._flags += 1

    def _members_of(self, pg: Any) -> Members:
        """The ranks of a process group; none for an unknown one."""
        group = self._session.groups.find(pg)
        return _members(group) if group else frozenset()

    def _give_up(self, error: Exception) -> None:
        """End the checks, and say why. The recording goes on."""
        reason = f"{type(error).__name__}: {message_of(error)}".partition("\n")[0]
        self._session.values = None
        self._results.held.clear()
        warn_once(f"the checks of values stopped, and the job runs on: {reason}")
        self._session.recording.add_limit(f"values after an error: {reason[:_MAX_REASON_LENGTH]}")


@functools.lru_cache(maxsize=1 << 8)
def _members(group: Group) -> Members:
    """A group's ranks, as one object for all its signatures."""
    return frozenset(group.ranks)


def _rate(rate: Any) -> float:
    """A learning rate; 0 for none, and for one on a device, which is not waited for."""
    is_known = rate.is_cpu if isinstance(rate, torch.Tensor) else isinstance(rate, int | float)
    return float(rate) if is_known else 0
