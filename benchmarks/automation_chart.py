"""Draw docs/automation-speed.svg from the table "Automation against speed" in docs/benchmarks.md."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from hierlib.quality.charts import BLUE, GREY, LIGHT_GREY, ORANGE

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
HEADING = "## Automation against speed"


def read_table_rows():
    """Return the cells of each row of the first table under HEADING."""
    paragraphs = (DOCS_DIRECTORY / "benchmarks.md").read_text().partition(HEADING)[2].split("\n\n")
    table = next(paragraph for paragraph in paragraphs if paragraph.startswith("|"))
    return [[cell.replace("`", "").strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]


def main():
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, _, auto_share, hindsight_share, speed, *_ in read_table_rows():
        rows_per_second = float(speed.replace(",", ""))
        color = BLUE if auto_share else ORANGE
        shares = [float(share) for share in (auto_share, hindsight_share) if share]
        axes.plot([rows_per_second] * len(shares), shares, color=color, linewidth=1)
        axes.plot(rows_per_second, shares[-1], "o", color=color, markerfacecolor="white")
        if auto_share:
            axes.plot(rows_per_second, shares[0], "o", color=color)
        axes.annotate(name, (rows_per_second, shares[-1]), (0, 7), textcoords="offset points", color=color, ha="center")
    axes.plot([], [], "o", color=GREY, label="With the model's own threshold")
    axes.plot([], [], "o", color=GREY, markerfacecolor="white", label="With a threshold chosen in hindsight")
    axes.legend(loc="lower left", frameon=False)
    axes.set(xscale="log", xlabel="Rows per CPU-second", ylabel="Rows automated at 95% precision", ylim=(0, 65))
    axes.set_title("UK SIC, texts that training never saw. hierlib is blue, and its peers are orange.", fontsize=10)
    axes.margins(x=0.12)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.yaxis.set_major_formatter(PercentFormatter(decimals=0))
    axes.grid(color=LIGHT_GREY)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "hierlib"}):
        figure.savefig(DOCS_DIRECTORY / "automation-speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
