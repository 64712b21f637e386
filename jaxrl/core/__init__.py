"""Transition, Network, Objective, Learner and Agent: the types that everything else composes."""
