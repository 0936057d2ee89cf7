//! What the benchmarks share: the three-step workload, and ways to measure it.
//!
//! Each benchmark uses the public API with default settings, checks every result, and prints JSON lines.

pub mod host;
pub mod load;
pub mod process;
pub mod workload;

/// A folder on the disk that is to be measured: under `PASEO_BENCH_DIR`, else beside the executable. The system's
/// temporary folder may be in memory, where a sync costs nothing.
///
/// # Errors
///
/// If it cannot be made.
pub fn data_dir() -> std::io::Result<tempfile::TempDir> {
    let beside = || std::env::current_exe().map(|path| path.with_file_name(""));
    tempfile::tempdir_in(std::env::var_os("PASEO_BENCH_DIR").map_or_else(beside, |dir| Ok(dir.into()))?)
}

/// Prints one result.
#[expect(clippy::print_stdout, reason = "results go to standard output")]
pub fn report(line: &serde_json::Value) {
    println!("{line}");
}

/// `value` to three decimal places.
pub fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}
