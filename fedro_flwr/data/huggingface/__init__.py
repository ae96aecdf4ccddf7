"""`data=huggingface`: the data sets of Hugging Face and of Flower Datasets."""
