"""The distributions that distrax lacks, and the components of composite actions."""
