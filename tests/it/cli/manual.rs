//! The docs, the help and the picture, held against the program.

use std::fs::read_to_string;

use clap::{CommandFactory, Parser};
use undrift::cli::Arguments;

use super::*;

/// The words of a shell command that runs undrift, as far as they are undrift's.
fn words(line: &str) -> Option<Vec<String>> {
    let command = line.trim().trim_start_matches("run: ").trim_start_matches("$ ");
    let command = command.starts_with("undrift ").then(|| command.split(['#', '>', '<', '|']).next())??;
    let parts = command.split('\'').enumerate();
    let split = |(position, part): (usize, &str)| match position % 2 {
        0 => part.split_whitespace().map(String::from).collect(),
        _ => vec![part.to_owned()],
    };
    Some(parts.flat_map(split).collect())
}

#[test]
fn every_command_in_the_docs_the_workflow_and_the_help_parses() {
    let mut texts = vec![read_to_string("examples/ci/undrift.yml").unwrap()];
    let docs = std::fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
    let docs = docs.filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    for page in docs.chain(["README.md", "examples/README.md"].map(PathBuf::from)) {
        let page = read_to_string(page).unwrap();
        texts.extend(page.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap().into()));
    }
    let program = Arguments::command();
    texts.extend(
        program.get_subcommands().chain([&program]).map(|one| one.get_after_help().unwrap().to_string()),
    );

    let commands = Vec::from_iter(texts.iter().flat_map(|text| text.lines()).filter_map(words));
    assert!(commands.len() > 60);
    for words in commands {
        if let Err(error) = Arguments::try_parse_from(&words) {
            panic!("{words:?}: {error}");
        }
    }
}

#[test]
fn the_reference_has_every_command_with_every_option() {
    let (page, program) = (read_to_string("docs/cli.md").unwrap(), Arguments::command());
    let has_options = |text: &str, command: &clap::Command| {
        for option in command.get_arguments().filter_map(|argument| argument.get_long()) {
            assert!(text.contains(&format!("--{option}")), "{} lacks --{option}", command.get_name());
        }
    };
    has_options(&page, &program);
    for command in program.get_subcommands() {
        let row = page.lines().find(|line| line.starts_with(&format!("| `{}", command.get_name())));
        has_options(row.unwrap_or_else(|| panic!("{} has no row", command.get_name())), command);
    }
}

/// A terminal's window with `styled` in it.
fn picture(styled: &str) -> String {
    let columns = unstyled(styled).lines().map(|line| line.chars().count()).max().unwrap();
    let (width, height) = (columns * 85 / 10 + 40, styled.lines().count() * 20 + 32);
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" width=\"{width}\" font-size=\"14\" \
         font-family=\"ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace\" fill=\"#e6edf3\">\n\
         <title>The output of undrift plan</title>\n<rect width=\"100%\" height=\"100%\" rx=\"8\" fill=\"#0d1117\"/>\n"
    );
    for (row, line) in styled.lines().enumerate() {
        svg += &format!("<text x=\"20\" y=\"{}\" xml:space=\"preserve\">", 30 + row * 20);
        let (line, mut style) = (format!("0m{}", quick_xml::escape::escape(line)), String::new());
        for (code, text) in line.split("\x1b[").map(|piece| piece.split_once('m').unwrap()) {
            match code {
                "0" => style.clear(),
                "1" => style += " font-weight=\"bold\"",
                "2" => style += " fill=\"#8b949e\"",
                "31" => style += " fill=\"#ff7b72\"",
                "32" => style += " fill=\"#3fb950\"",
                "33" => style += " fill=\"#d29922\"",
                "36" => style += " fill=\"#39c5cf\"",
                other => panic!("the style {other} has no colour"),
            }
            if !text.is_empty() {
                svg += &format!("<tspan{style}>{text}</tspan>");
            }
        }
        svg += "</text>\n";
    }
    svg + "</svg>\n"
}

#[tokio::test(start_paused = true)]
async fn the_picture_shows_what_plan_prints() {
    let (desk, web) = (Desk::new(), "i-0f9e8d7c6b5a40312");
    desk.sandbox
        .add_instance(Instance::new("i-0a1b2c3d4e5f60718").tagged("Name", "db-1").tagged("Role", "db"));
    desk.sandbox.add_instance(
        Instance::new(web).tagged("Name", "web-1").with_groups(&["sg-0a1b2c3d", "sg-0e4f5a6b"]),
    );
    desk.sandbox.add_entry("prod", Entry::new(&role_arn("admin")).with_policy(ADMIN, &[]));
    desk.sandbox
        .add_entry("prod", Entry::new(&role_arn("dev")).with_policy(ADMIN, &[]).with_policy(VIEW, &[]));
    desk.declare(
        "shared/databases",
        "{match: {tags: {Role: db}}, instance: {disableApiTermination: true, metadataOptions: {httpTokens: required}}}",
    );
    desk.declare(
        &format!("instances/{web}"),
        "instance: {securityGroups: [sg-0a1b2c3d], tags: {Owner: storefront}, instanceType: t3.large}",
    );
    let entry = |role, policy, scope| json!({"principalArn": role_arn(role), "accessPolicies": [{"policyArn": policy, "accessScope": scope}]});
    let entries = [
        entry("admin", ADMIN, json!({"type": "cluster"})),
        entry("dev", VIEW, json!({"type": "namespace", "namespaces": ["web"]})),
    ];
    desk.declare("clusters/prod/team", &json!({"accessEntries": entries}).to_string());

    let plan = desk.run_styled("plan", Screen::default()).await.ends(Exit::Drift);
    let svg = picture(&format!("$ undrift plan\n{}", plan.out));
    if std::env::var_os("UPDATE_PICTURE").is_some() {
        std::fs::write("docs/plan.svg", &svg).unwrap();
    }
    assert!(read_to_string("docs/plan.svg").unwrap() == svg, "run this test with UPDATE_PICTURE=1");
}
