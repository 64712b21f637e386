"""The compiled side: environments that are pure functions, checked and stepped inside the program."""
