//! The crate's modules import in one direction: that of the map on its front page.

use regex::Regex;

use crate::support::repository;

#[test]
fn each_module_imports_only_from_those_above_it() {
    let front_page = std::fs::read_to_string(repository("src/lib.rs")).unwrap();
    let in_map = Regex::new(r"(?m)^//! \| `(\w+)` \|").unwrap();
    let layers: Vec<_> = in_map.captures_iter(&front_page).map(|row| row[1].to_owned()).collect();
    // `super` reaches the root from a file as many folders deep as it is repeated.
    let import = Regex::new(r"\b(crate::|(?:super::)+)(\w+|\{[\w, ]+\}|\{)").unwrap();
    let mut upward = Vec::new();
    for file in glob::glob(repository("src/**/*.rs").to_str().unwrap()).unwrap().flatten() {
        let name = file.strip_prefix(repository("src")).unwrap().with_extension("");
        let module: Vec<_> =
            name.iter().filter_map(|part| part.to_str()).filter(|part| *part != "mod").collect();
        if ["lib", "main"].contains(&module[0]) {
            continue;
        }
        let layer = layers.iter().position(|layer| layer == module[0]);
        let allowed = &layers[..=layer.unwrap_or_else(|| panic!("{name:?} is not on the map"))];
        let text = std::fs::read_to_string(&file).unwrap();
        let code = text.split("#[cfg(test)]\nmod ").next().unwrap().lines();
        for line in code.filter(|line| !line.trim_start().starts_with("//")) {
            let is_upward = |path: regex::Captures| {
                let from_root =
                    &path[1] == "crate::" || path[1].matches("super").count() >= module.len();
                let mut imported = path[2].trim_matches(['{', '}']).split(", ");
                from_root && !imported.all(|name| allowed.iter().any(|layer| layer == name))
            };
            upward.extend(
                import.captures_iter(line).any(is_upward).then(|| format!("{name:?}: {line}")),
            );
        }
    }
    assert!(upward.is_empty(), "{}", upward.join("\n"));
}
