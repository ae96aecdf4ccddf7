# The paper's ResNet-20 with GroupNorm.
name: resnet20
