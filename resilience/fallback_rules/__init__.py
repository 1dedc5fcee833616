"""The levels, rules, experiments and drills with which operators control fallbacks."""
