"""A batch queue with no dialect and no thread: a test moves it."""

from gateway.demo.batch.dispatcher import Dispatcher
from gateway.demo.batch.job import Request
from gateway.demo.batch.population import Population
from gateway.demo.batch.processes import Launch
from gateway.demo.batch.queue import BatchQueue
from gateway.demo.batch.quirks import Quirks
from gateway.demo.batch.site import Site
from tests.serving import wait_for


class Bench:
    def __init__(self, folder, made_up_jobs=0, **quirks):
        (folder / "spool").mkdir()
        self.folder = folder
        self.batch = BatchQueue(Site("bench", "alice", folder, 12), Quirks(**quirks))
        self.dispatcher = Dispatcher(self.batch, self.launch, {"PATH": "/usr/bin:/bin"})
        self.population = Population(self.batch, self.launch, made_up_jobs)
        self.population.fill()

    def launch(self, task):
        return Launch(work_dir=task.request.work_dir, stdout=str(self.output(task)), stderr=str(self.output(task)))

    def output(self, task):
        return self.folder / f"{task.number}.{task.index}.out"

    def submit(self, script, **asked):
        defaults = {"name": "test", "owner": "alice", "queue": "batch", "work_dir": str(self.folder)}
        return self.batch.submit(Request(script=script.encode(), **{**defaults, **asked}))

    def until(self, condition):
        wait_for(lambda: self.dispatcher.step() or condition())

    def until_printed(self, task, text):
        self.until(lambda: task.started_at and text in self.output(task).read_text())
