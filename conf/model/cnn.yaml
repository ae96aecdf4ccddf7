# Three convolutions, small enough for CIFAR-10 on a CPU.
name: cnn
