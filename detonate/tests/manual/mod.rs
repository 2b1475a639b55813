//! Reads the manual's tables, so that tests can hold them against the code.

use std::path::Path;

/// A file of the repository.
pub fn read(path: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)).unwrap()
}

/// The cells of each row of the first table under `heading`, without its head.
pub fn table(page: &str, heading: &str) -> Vec<Vec<String>> {
    let text = read(&format!("docs/{page}"));
    let (_, section) = text.split_once(&format!("# {heading}\n")).unwrap();
    let lines = section.lines().skip_while(|line| !line.starts_with('|'));
    let rows = lines.take_while(|line| line.starts_with('|')).skip(2);
    rows.map(|row| row.split('|').skip(1).map(|cell| cell.trim().to_owned()).collect()).collect()
}

/// What stands in backticks.
pub fn names_in(cell: &str) -> Vec<String> {
    cell.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}
