//! Exeat beside what it should be compared with, in one run. `docs/performance.md` has the method.
//! Run it with `tests/bench/run`.

mod appends;
mod audit;
mod calls;
mod console;
mod fleet;
mod guard;
mod history;
mod load;
mod pair;
mod programs;
mod servers;
mod start;
mod turns;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        [] => [calls::ten_rows, calls::large, calls::many, appends::measure, start::measure]
            .iter()
            .try_for_each(|measure| measure()),
        ["calls"] => calls::ten_rows(),
        ["large"] => calls::large(),
        ["many"] => calls::many(),
        ["subjects"] => calls::under_a_limit(),
        ["appends"] => appends::measure(),
        ["start"] => start::measure(),
        ["contextforge", command @ ..] => calls::beside_peer(command),
        ["fleet", tables] => fleet::measure(tables),
        ["guard", corpora] => guard::measure(corpora.as_ref()),
        ["audit", sizes @ ..] => audit::measure(sizes),
        ["console"] => console::measure(1_000_000),
        ["console", entries] => console::measure(entries.parse()?),
        ["history", folder, entries, a_seal] => {
            history::write(folder.as_ref(), entries.parse()?, a_seal.parse()?)
        }
        ["source", rows, tools] => servers::source(rows.parse()?, tools.parse()?, false),
        ["strangers", rows] => servers::source(rows.parse()?, 1, true),
        ["child", rows] => servers::child(rows.parse()?),
        ["pair", json] => pair::measure(json),
        ["hop", source] => servers::hop(source),
        _ => Err(
            "usage: tests/bench/run [calls|large|many|subjects|appends|start|peers|features|contextforge|fleet|audit|console|sql]"
                .into(),
        ),
    }
}
