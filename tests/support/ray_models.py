"""Models and tasks that Ray's workers import by name."""

import os
import time
from contextlib import suppress

from counterfoil.ledger import InvalidInput
from counterfoil.pipeline import SamplerError
from counterfoil.verifiers import Task
from support.scripted import ScriptedSampler, ScriptedTrainer, adding


class DiesOnce(ScriptedSampler):
    """The first worker to reach its third batch exits with requests in hand."""

    def __init__(self, marker):
        super().__init__()
        self.marker, self.batches = marker, 0

    def collect(self):
        self.batches += 1
        if self.batches == 3:
            with suppress(FileExistsError):
                self.marker.touch(exist_ok=False)
                self.die()
        return super().collect()

    def die(self):
        os._exit(1)


class EngineDiesOnce(DiesOnce):
    def die(self):
        raise SamplerError("the engine failed")


class EngineExitsOnce(DiesOnce):
    def die(self):
        raise SystemExit(1)


def identify_by_process(name):
    return ScriptedSampler().identify(f"{name} {os.getpid()}")


class SignsIn(ScriptedSampler):
    """Leaves a file for each process that opens it, and one for each that it is released in."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def open(self, name, adapter=None):
        (self.folder / f"{os.getpid()}.opened").touch()
        return super().open(name, adapter)

    def release(self):
        (self.folder / f"{os.getpid()}.released").touch()


class Refuses(ScriptedSampler):
    def open(self, name, adapter=None):
        raise InvalidInput("no such device")


def exact_with_pid(case, answer):
    return answer == case["sum"], str(os.getpid())


def adding_with_pid():
    return adding(exact_with_pid)


def sums_to_a_multiple_of_five(case, answer):
    return sum(answer.encode()) % 5 == 0


def noise_task():
    """Random bytes pass one time in five, and any changed token is likely to change the verdict."""
    return Task("noise", version="1", prompt="Noise {n}", parse=str, verify=sums_to_a_multiple_of_five)


def trains_in_company(meeting, *arguments, seed, **keywords):
    """Ends only if seeds 0 and 1 are in training at the same time."""
    (meeting / f"seed {seed}").touch()
    deadline = time.monotonic() + 120
    while not (meeting / f"seed {1 - seed}").exists():
        assert time.monotonic() < deadline, "the other seed never started"
        time.sleep(0.02)
    return ScriptedTrainer()(*arguments, seed=seed, **keywords)


def trains_after_a_death(marker, *arguments, **keywords):
    if not marker.exists():
        marker.touch()
        os._exit(1)
    return ScriptedTrainer()(*arguments, **keywords)


def trains_only_seed_zero(*arguments, seed, **keywords):
    time.sleep(600 if seed else 0)
    return ScriptedTrainer()(*arguments, seed=seed, **keywords)


def trains_large_after_a_stall(marker, *arguments, **keywords):
    """The first run never ends. Each adapter takes a third of the test cluster's object store."""
    if not marker.exists():
        marker.touch()
        time.sleep(600)
    trained = ScriptedTrainer()(*arguments, **keywords)
    (keywords["folder"] / "weights").write_bytes(bytes([keywords["seed"]]) * 30 * 2**20)
    return trained
