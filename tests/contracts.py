"""A contract for import-linter: a module with a leading underscore is private to its package."""

from importlinter import Contract, ContractCheck, output


class PrivateModules(Contract):
    def check(self, graph, verbose):
        breaches = [
            f"{importer} imports {module}"
            for module in sorted(graph.modules)
            for package, separator, _ in [module.partition("._")]
            if separator
            for importer in sorted(graph.find_modules_that_directly_import(module))
            if not f"{importer}.".startswith(f"{package}.")
        ]
        return ContractCheck(kept=not breaches, metadata={"breaches": breaches})

    def render_broken_contract(self, check):
        for breach in check.metadata["breaches"]:
            output.print_error(breach)
