//! rebuild.yml, on one blank guest.

use super::{
    laptop::{Laptop, stock_address},
    stock,
};
use crate::{
    backups::FIXTURE,
    harness::{Lab, assert_mentions},
};

#[test]
#[ignore = "boots an ARM guest and takes minutes; `make test-boards` runs it"]
fn a_blank_board_becomes_the_cluster_that_a_backup_holds() {
    let lab = Lab::emulated("--blank --control-planes 1 --workers 0 --memory 512");
    stock::add_user(&lab, "cp1");
    let laptop = Laptop::new(&lab);
    let inventory = format!(
        "[control_plane]\ncp1 ansible_host={}\n[all:vars]\nansible_user=pi\n\
         quorumpi_floating_address=10.76.0.10\nquorumpi_timing=slow\nquorumpi_leds=none\n",
        stock_address("cp1")
    );
    let words = format!("rebuild.yml -e file={FIXTURE}");
    let rebuild = || laptop.play_with(laptop.on_lan(), &inventory, &words);
    rebuild().unwrap_or_else(|error| panic!("{error}"));

    let word = laptop.must_kubectl(&["get", "secret", "kept", "-o=jsonpath={.data.word}"]);
    assert_eq!(word, "c2VzYW1l");
    laptop.hello_answers("cp1");
    assert_mentions(&rebuild().unwrap_err(), &["A cluster is left on cp1"]);
}
