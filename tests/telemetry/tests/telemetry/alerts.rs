use std::process::Command;

fn run_promtool(args: &[&str]) {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy");
    let output = Command::new("promtool").args(args).current_dir(directory).output();
    let output = output.expect("promtool is not on PATH. `make test` installs it");
    let combined_output = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&combined_output));
}

#[test]
fn alert_rules_are_valid_and_pass_their_unit_tests() {
    run_promtool(&["check", "rules", "alerts.yml"]);
    run_promtool(&["test", "rules", "alerts.test.yml"]);
}
