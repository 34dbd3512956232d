"""Questions to a nodewise flow: evidence, missing cells and counterfactuals."""
