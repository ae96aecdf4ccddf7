experiment: byzfl

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      attack: sign_flip,byzfl_mnist.optimal_ipm,byzfl_mnist.optimal_alie
    cases: [n=11 f=1, n=12 f=2, n=13 f=3, n=14 f=4]
