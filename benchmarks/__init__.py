"""hierlib beside its peers. Run each as a module from the project's root; see docs/benchmarks.md."""
