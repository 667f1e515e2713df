use super::*;

const SAMPLE: &str = r#"name = "cp1"
address = "10.76.0.11"
interface = "eth0"
[cluster]
floating_address = "10.76.0.10"
pod_range = "10.244.0.0/16"
members = [
    { name = "cp1", address = "10.76.0.11" },
    { name = "cp2", address = "10.76.0.12" },
]
"#;

fn parse(text: &str) -> Result<BoardConfig, String> {
    BoardFile::parse(text.as_bytes()).map(|file| file.board)
}

/// The sample with a `[firmware]` table, whose first key is on line 12.
fn with_firmware(keys: &str) -> String {
    format!("{SAMPLE}[firmware]\n{keys}\n")
}

/// `text` as a Windows editor saves it.
fn from_windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

#[track_caller]
fn assert_refused(text: &str, line: usize, key: &str, complaint: &str) {
    for text in [text, &from_windows(text)] {
        let problem = parse(text).unwrap_err();
        let place = format!("line {line}, key `{key}`: ");
        assert!(
            problem.starts_with(&place) && problem.contains(complaint),
            "expected {place}…{complaint}…, not {problem}"
        );
    }
}

#[test]
fn a_short_file_gets_the_defaults() {
    let config = parse(SAMPLE).unwrap();
    assert!(config.is_member());
    assert_eq!(config.cluster.timing, Profile::Fast);
    assert_eq!(config.paths, Paths::default());
    assert_eq!(config.firmware.line("leader"), Some(17));
    assert_eq!(config.firmware.line(BUTTON), Some(26));
    assert_eq!(parse(&from_windows(SAMPLE)).unwrap(), config);
}

#[test]
fn a_worker_needs_to_know_only_some_of_the_members() {
    let text = SAMPLE.replace("    { name = \"cp1\", address = \"10.76.0.11\" },\n", "");
    let config = parse(&text.replace("cp1", "worker1")).unwrap();
    assert!(!config.is_member());
    assert_eq!(config.cluster.members.len(), 1);
}

#[test]
#[rustfmt::skip]
fn each_mistake_is_given_its_line_and_key() {
    for (right, wrong, line, key, complaint) in [
        ("interface", "interfase", 3, "interfase", "unknown field"),
        ("interface = \"eth0\"", "", 1, "interface", "missing"),
        ("eth0", "eth0:1", 3, "interface", "cannot name a network interface"),
        ("eth0", "", 3, "interface", "cannot name a network interface"),
        ("eth0", "../eth0", 3, "interface", "cannot name a network interface"),
        ("eth0", "enx0123456789abc", 3, "interface", "up to 15"),
        ("\"eth0\"", "eth0", 3, "interface", "straight quotes"),
        ("\"eth0\"", "“eth0”", 3, "interface", "straight quotes"),
        (" \"eth0", "\u{a0}\"eth0", 3, "interface", "no-break"),
        ("cp1", "cp-1", 2, "address", "correct `address` or `name`"),
        ("cp1", "Pi", 1, "name", "cannot name a board"),
        ("0.11", "0.99", 2, "address", "has cp1 at 10.76.0.11"),
        ("0.11", "0.11/24", 2, "address", "invalid IPv4 address"),
        ("\"10.76.0.10\"", "10.76.0.10", 5, "cluster.floating_address", "straight quotes"),
        ("10.76.0.10", "0.0.0.0", 5, "cluster.floating_address", "no board can have"),
        ("0.0/16", "0.0/28", 6, "cluster.pod_range", "/24 or wider"),
        ("10.244.0.0", "10.76.0.0", 6, "cluster.pod_range", "includes 10.76.0.10"),
        ("pod_range", "#", 4, "cluster.pod_range", "missing"),
        ("[cluster]", "[cluster]\ntiming = \"quick\"", 5, "cluster.timing", "fast"),
        ("[cluster]", "paths.run = \"\"\n[cluster]", 4, "paths.run", "empty"),
        ("cp2", "cp1", 9, "cluster.members[1].name", "lists cp1 twice"),
        ("cp2", "CP 2", 9, "cluster.members[1].name", "cannot name a board"),
        ("0.12", "0.10", 9, "cluster.members[1].address", "by the floating address"),
        ("0.12", "0.300", 9, "cluster.members[1].address", "invalid IPv4 address"),
        ("name = \"cp2\", ", "", 9, "cluster.members[1].name", "missing"),
    ] {
        assert_refused(&SAMPLE.replacen(right, wrong, 1), line, key, complaint);
    }
}

#[test]
fn members_may_be_written_as_tables() {
    let (top, _) = SAMPLE.split_once("members").unwrap();
    let table = "[[cluster.members]]\nname = \"cp1\"\naddress = \"10.76.0.11\"\n";
    assert!(parse(&format!("{top}{table}")).unwrap().is_member());
    let twice = format!("{top}{table}{table}");
    assert_refused(&twice, 11, "cluster.members[1].name", "twice");
    let bare = format!("{top}[[cluster.members]]\n");
    assert_refused(&bare, 7, "cluster.members[0].name", "missing");
    let empty = format!("{top}members = []");
    assert_refused(&empty, 7, "cluster.members", "takes 1 to 7");
}

#[test]
fn a_key_that_is_given_twice_is_quoted() {
    let problem = parse(&format!("name = \"cp9\"\n{SAMPLE}")).unwrap_err();
    assert_eq!(problem, "line 2, at `name = \"cp1\"`: duplicate key");
}

#[test]
#[rustfmt::skip]
fn wiring_that_cannot_work_is_refused() {
    for (keys, line, key, complaint) in [
        ("mode = \"blink\"", 12, "mode", "`activity-led`"),
        ("[firmware.pins]\nleader = 27", 13, "pins.leader", "also the `quorum` pin"),
        ("pins = { pod1 = 5, button = 5 }", 12, "pins.button", "also the `pod1` pin"),
        ("pins.alive = 37", 12, "pins.alive", "not the position on the header"),
        ("pins.alive = -1", 12, "pins.alive", "a GPIO line's number"),
        ("pins.alive = \"GPIO5\"", 12, "pins.alive", "a GPIO line's number"),
        ("pins.pod5 = 5", 12, "pins.pod5", "its pins are: active, alive, button"),
        ("mode = \"blinkt\"\npins.leader = 5", 13, "pins.leader", "button, clock, data"),
        ("mode = \"blinkt\"\npins.button = 23", 13, "pins.button", "also the `data` pin"),
        ("mode = \"blinkt\"\npins.clock = \"none\"", 13, "pins.clock", "needs this pin"),
        ("mode = \"blinkt\"\nactive_low = true", 13, "active_low", "no meaning"),
        ("mode = \"none\"\npin_file = \"/pins\"", 13, "pin_file", "no meaning"),
        ("chip = \"/dev/gpiochip0\"\npin_file = \"/pins\"", 12, "chip", "one of the two"),
    ] {
        assert_refused(&with_firmware(keys), line, &format!("firmware.{key}"), complaint);
    }
}

#[test]
fn pins_can_be_moved_swapped_and_left_out() {
    let keys = "chip = \"/dev/gpiochip1\"\n\
                pins = { leader = 27, quorum = 17, pod4 = \"none\", button = 16, alive = 200 }";
    let config = parse(&with_firmware(keys)).unwrap();
    let lines = ["leader", "quorum", "active", "alive", "pod4", BUTTON];
    assert_eq!(
        lines.map(|name| config.firmware.line(name)),
        [Some(27), Some(17), Some(22), Some(200), None, Some(16)]
    );
    assert_eq!(parse(&toml::to_string(&config).unwrap()).unwrap(), config);
}

#[test]
fn only_the_kit_is_assumed_to_have_a_button() {
    let button = |keys| parse(&with_firmware(keys)).unwrap().firmware.line(BUTTON);
    assert_eq!(button("mode = \"activity-led\""), None);
    assert_eq!(button("mode = \"blinkt\"\npins.button = 17"), Some(17));
}

#[test]
fn a_file_that_is_not_short_text_is_refused() {
    let latin1 = [SAMPLE.as_bytes(), b"# caf\xe9\n"].concat();
    let problem = BoardFile::parse(&latin1).unwrap_err();
    assert_eq!(problem, "line 11 is not UTF-8 text; save the file as UTF-8");
    let endless = BoardConfig::load(Path::new("/dev/zero")).unwrap_err();
    let problem = endless.to_string();
    assert!(problem.contains("/dev/zero is wrong: it is larger than 64 KiB"));
}

#[test]
fn no_cut_or_deep_nesting_makes_the_explanation_panic() {
    let text = from_windows(&with_firmware("pins = { leader = “5” } # é"));
    for end in 0..text.len() {
        if let Err(problem) = BoardFile::parse(&text.as_bytes()[..end]) {
            assert!(problem.starts_with("line "), "{problem}");
        }
    }
    for deep in ["[".repeat(60_000), "{a.a=".repeat(12_000)] {
        let problem = parse(&format!("name = {deep}")).unwrap_err();
        assert!(problem.starts_with("line 1, "), "{problem}");
    }
    assert!(parse(&format!("{}a = 1", "a.".repeat(30_000))).is_err());
}

#[test]
fn a_registry_is_asked_after_its_mirrors_and_its_own_entry_replaces_the_general_one() {
    let images = r#"[images.registries]
"*".mirrors = ["https://all.test/"]
"all.test" = { ca_file = "/ca.crt" }
"own.test:5000" = { plain_http = true, mirrors = ["http://near.test:1"] }
"#;
    let file = BoardFile::parse(format!("{SAMPLE}{images}").as_bytes()).unwrap();
    let asked = |registry| {
        Vec::from_iter(
            file.images
                .endpoints(registry)
                .iter()
                .map(Endpoint::to_string),
        )
    };
    assert_eq!(
        asked("a.test"),
        ["mirror https://all.test", "https://a.test"]
    );
    assert_eq!(
        asked("own.test:5000"),
        ["mirror http://near.test:1", "http://own.test:5000"]
    );
    assert_eq!(asked("localhost:5000")[1], "http://localhost:5000");
    let mirror = &file.images.endpoints("a.test")[0];
    assert_eq!(mirror.ca_file, Some("/ca.crt".into()));
    assert!(!mirror.gets_credentials);
    let written = toml::to_string(&file).unwrap();
    assert_eq!(BoardFile::parse(written.as_bytes()), Ok(file));
}

#[test]
fn a_mistake_about_images_is_placed() {
    for (line, key, complaint) in [
        (
            "collect_above_percent = 101",
            "collect_above_percent",
            "up to 100",
        ),
        (
            "collect_down_to_percent = 85",
            "collect_down_to_percent",
            "must be below",
        ),
        (
            "registries.a.mirrors = ['a.test']",
            "registries.a.mirrors[0]",
            "http://",
        ),
        (
            "registries.'a/b' = {}",
            "registries.a/b",
            "as its images do",
        ),
        ("mirror = 1", "mirror", "unknown field"),
    ] {
        let text = format!("{SAMPLE}[images]\n{line}\n");
        assert_refused(&text, 12, &format!("images.{key}"), complaint);
    }
}
