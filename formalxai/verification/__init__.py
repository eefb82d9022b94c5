"""Questions about a model as a whole: can these features ever matter, is it monotone, do two models agree?"""
