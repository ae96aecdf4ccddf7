"""SCAFFOLD (Karimireddy et al., 2020), for rounds in which all clients take part.

    python -m fedro_flwr.run client=scaffold.Scaffold strategy=mean f=0 fhat=0 alpha=0.1

Each client corrects its gradients by c - c_i, where c_i is its own mean gradient in the last
round, and c is the mean of all c_i. The server need not send c, since it moved the model along c.
"""

from fedro_flwr.clients import HonestClient


class Scaffold(HonestClient):
    def begin(self, parameters, config):
        super().begin(parameters, config)
        self.correction = [0] * len(self.trainable)
        if last := self.state:
            self.correction = [
                (before - now) / last["stride"] - own
                for before, now, own in zip(last["model"], self.received, last["own"], strict=True)
            ]

    def backward(self, loss):
        super().backward(loss)
        for parameter, correction in zip(self.trainable, self.correction, strict=True):
            parameter.grad += correction

    def finish(self, update):
        stride = self.steps * self.lr
        own = [-move / stride - each for move, each in zip(update, self.correction, strict=True)]
        self.state = {"model": self.received, "stride": stride, "own": own}
        return update
