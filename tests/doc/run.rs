/// For the front page's examples: moves into a new folder with a run of 4 bins, 2 operators and 3
/// time slices.
fn enter_folder_with_run() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::env::set_current_dir(&folder).unwrap();
    std::fs::create_dir("run").unwrap();
    let values = [8, 8, 8, 4, 3, 4, 10, 2, 1].into_iter().chain(0..48);
    let bytes: Vec<_> = values.flat_map(|value| f64::from(value).to_le_bytes()).collect();
    std::fs::write("run/corr0RPpR.dat", bytes).unwrap();
    folder
}
