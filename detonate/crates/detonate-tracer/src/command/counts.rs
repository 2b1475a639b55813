//! The summary that `strace -c` prints: for each syscall, how often it was made, how often it
//! failed, and how long it took.

use rustc_hash::FxHashMap;

use detonate_evidence::strace::captured::Call;
use detonate_evidence::strace::print::Text;
use detonate_evidence::strace::table::Syscall;

const HEADER: &str = "% time     seconds  usecs/call     calls    errors syscall\n";
const SEPARATOR: &str = "------ ----------- ----------- --------- --------- ----------------\n";

#[derive(Clone, Copy, Default)]
struct Count {
    nanos: u64,
    calls: u64,
    errors: u64,
}

/// The syscalls that returned, by ABI and number.
#[derive(Default)]
pub(super) struct Counts(FxHashMap<(bool, u32), Count>);

impl Counts {
    pub(super) fn add(&mut self, call: &Call) {
        if call.result.is_some() {
            let count = self.0.entry((call.syscall.compat, call.syscall.number)).or_default();
            count.nanos += call.duration;
            count.calls += 1;
            count.errors += u64::from(call.errno().is_some());
        }
    }

    pub(super) fn print(&self, out: &mut Text) {
        for compat in [false, true] {
            let of_abi = self.0.iter().filter(|((abi, _), _)| *abi == compat);
            let mut rows: Vec<_> = of_abi.map(|(&(_, number), &count)| (number, count)).collect();
            if rows.is_empty() {
                continue;
            }
            rows.sort_by_key(|(number, count)| (std::cmp::Reverse(count.nanos), *number));
            let total = rows.iter().fold(Count::default(), |sum, (_, count)| Count {
                nanos: sum.nanos + count.nanos,
                calls: sum.calls + count.calls,
                errors: sum.errors + count.errors,
            });
            out.put(if compat { "System call usage summary for 32 bit mode:\n" } else { "" });
            out.put(HEADER).put(SEPARATOR);
            for (number, count) in rows {
                row(out, count, total).display(Syscall::numbered(number, compat)).put("\n");
            }
            row(out.put(SEPARATOR), total, total).put("total\n");
        }
    }
}

fn row(out: &mut Text, Count { nanos, calls, errors }: Count, total: Count) -> &mut Text {
    let percent = 100.0 * nanos as f64 / total.nanos.max(1) as f64;
    let (seconds, each) = (nanos as f64 / 1e9, nanos / calls / 1000);
    let errors = if errors == 0 { String::new() } else { errors.to_string() };
    out.display(format_args!("{percent:6.2} {seconds:11.6} {each:11} {calls:9} {errors:>9} "))
}
