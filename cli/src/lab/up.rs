//! `lab up`: provision the folder, start the supervisor, and wait for a cluster that works.

use std::{
    fs::File,
    io::Write,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::ProgressBar;
use kube::config::Kubeconfig;
use quorumpi_control_plane::Archive;
use tokio::time::{sleep, timeout};

use super::{
    cgroups, control, daemon_folder,
    folder::{Entry, Folder},
    logs,
    plan::Plan,
    provision::provision,
    qemu::{self, Backend, Setup},
    readiness::{self, LINES_SHOWN, Patience},
    rebuild,
    status::{BoardStatus, LabStatus},
    stock,
};
use crate::{
    args::UpArgs,
    backup, client, daemon, doctor,
    terminal::{self, say, shell_word},
};

/// A daemon that is missing for this long has died. One that has only just started lacks its name.
const MISSING_TIME: Duration = Duration::from_millis(500);

/// Starts the lab and says how to use it.
pub async fn run(folder: &Folder, args: &UpArgs) -> Result<()> {
    let began = Instant::now();
    start(folder, args).await?;
    say(LabStatus::read(folder)?.overview())?;
    let has_limits = folder.path(Entry::Cgroups).exists() || qemu::Machines::of(folder)?.is_some();
    if let Some(shortfall) = cgroups::shortfall().filter(|_| !has_limits) {
        say(format!("\nNote: {shortfall}."))?;
    }
    let usage = if qemu::is_blank(folder)? {
        let key = shell_word(folder.path(Entry::SshKey).display());
        let cp1 = folder.plan()?.board("cp1")?.address;
        let login = folder.command(&format!("exec -- ssh -i {key} root@{cp1}"));
        format!("Its cards are blank. To log in to cp1:\n  {login}")
    } else {
        let kubeconfig = shell_word(folder.kubeconfig().display());
        format!("To use it with kubectl:\n  export KUBECONFIG={kubeconfig}")
    };
    let seconds = began.elapsed().as_secs_f32();
    say(format!("\nThe lab is up after {seconds:.1} s. {usage}"))
}

/// Starts the lab, stopping it first if it is running and can resume as `args` ask.
pub async fn restart(folder: &Folder, args: &UpArgs) -> Result<()> {
    if folder.holds_lab()? {
        settle(folder, Some(folder.plan()?), args, None)?;
        super::stop(folder)?;
    }
    start(folder, args).await
}

/// Starts the lab. If that fails or is interrupted, nothing of it is left running.
async fn start(folder: &Folder, args: &UpArgs) -> Result<()> {
    if args.backend != Some(Backend::Qemu) && qemu::Machines::of(folder)?.is_none() {
        daemon_folder()?;
        doctor::container_programs()?;
    }
    let archive = args.from_backup.as_deref().map(backup::load).transpose()?;
    folder.create()?;
    let lock = folder.try_lock()?.with_context(|| {
        let (status, down) = (folder.command("status"), folder.command("down"));
        format!("the lab in {folder} is already running; see it with `{status}`, or stop it with `{down}`")
    })?;
    let existing = folder.holds_lab()?.then(|| folder.plan()).transpose()?;
    let plan = settle(folder, existing, args, archive.as_ref())?;
    let guests = Setup::find(folder, plan, args.backend, &args.qemu).await?;
    if let Some(guests) = guests {
        folder.save_plan(plan)?;
        guests.install(folder)?;
    }
    cgroups::remove_all(folder)?;
    if let Some(archive) = archive {
        ensure!(
            !qemu::is_blank(folder)?,
            "blank cards hold no backup; use rebuild.yml on them"
        );
        rebuild::provision(folder, plan, archive)?;
    }
    provision(folder, plan)?;

    let interrupted = daemon::shutdown_signal()?;
    let mut supervisor = spawn_supervisor(folder, lock)?;
    let spinner = terminal::spinner();
    let outcome = tokio::select! {
        biased;
        () = interrupted => Err(None),
        outcome = wait(folder, &mut supervisor, args.no_wait, &spinner) => outcome.map_err(Some),
    };
    let mut leash = supervisor
        .stdin
        .take()
        .context("the supervisor has no pipe")?;
    let Err(failure) = outcome else {
        return leash.write_all(b"\n").context("the supervisor has stopped");
    };
    spinner.set_message("stopping the lab");
    drop(leash);
    supervisor.wait()?;
    match failure {
        Some(error) => bail!(
            "the lab did not come up: {error:#}{}",
            last_words(folder, plan)
        ),
        None => bail!("interrupted; the lab is stopped"),
    }
}

/// The plan to run: what was asked for, filled in from the existing lab or else the defaults.
fn settle(
    folder: &Folder,
    existing: Option<Plan>,
    args: &UpArgs,
    archive: Option<&Archive>,
) -> Result<Plan> {
    let mut fresh = Plan::default();
    if args.backend == Some(Backend::Qemu) {
        fresh.timing = qemu::steady_timing(&args.qemu);
    }
    if let Some(archive) = archive {
        ensure!(
            existing.is_none(),
            "{folder} holds a lab already; give --dir a new folder, or delete the lab with `{}`",
            folder.command("down --wipe")
        );
        fresh = rebuild::plan(archive, fresh);
    }
    let base = existing.unwrap_or(fresh);
    let plan = Plan {
        control_planes: args.control_planes.unwrap_or(base.control_planes),
        workers: args.workers.unwrap_or(base.workers),
        timing: args.timing.unwrap_or(base.timing),
        ..base
    };
    ensure!(
        existing.is_none() || plan.boards() == base.boards(),
        "the lab in {folder} has --control-planes {} --workers {}, and cannot resume \
         with other boards; resume it with `{}` and use `lab add`, or delete it first with `{}`",
        base.control_planes,
        base.workers,
        folder.command("up"),
        folder.command("down --wipe")
    );
    Ok(plan)
}

fn spawn_supervisor(folder: &Folder, lock: File) -> Result<Child> {
    let log =
        File::create(folder.path(Entry::Log)).context("cannot create the supervisor's log")?;
    Command::new(std::env::current_exe()?)
        .arg0("quorumpi")
        .arg("lab")
        .arg("--dir")
        .arg(folder.root())
        .arg("supervise")
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(lock)
        .stderr(log)
        .spawn()
        .context("cannot start the supervisor")
}

async fn wait(
    folder: &Folder,
    supervisor: &mut Child,
    no_wait: bool,
    spinner: &ProgressBar,
) -> Result<()> {
    let Patience {
        limit,
        round,
        pause,
    } = Patience::with(folder)?;
    let deadline = Instant::now() + limit;
    spinner.set_message("powering the boards on");
    while control::connect(folder)?.is_none() {
        ensure!(supervisor.try_wait()?.is_none(), "its supervisor stopped");
        ensure!(
            Instant::now() < deadline,
            "the boards did not boot within {limit:?}"
        );
        sleep(pause / 5).await;
    }
    if no_wait {
        return Ok(());
    }
    if qemu::is_blank(folder)? {
        for board in folder.plan()?.boards() {
            stock::wait_for_sshd(folder, &board, spinner).await?;
        }
        return Ok(());
    }
    let (client, _) = client::connect(Kubeconfig::read_from(folder.kubeconfig())?).await?;
    let mut last_whole = Instant::now();
    loop {
        let lab = LabStatus::read(folder)?;
        for board in &lab.boards {
            readiness::check_alive(folder, board)?;
        }
        // A board starts its daemons only once it has joined.
        let joined = |board: &&BoardStatus| !folder.board_token(&board.name).exists();
        let mut boards = lab.boards.iter().filter(joined);
        if let Some(board) = boards.find(|board| !board.runs_every_daemon()) {
            ensure!(
                last_whole.elapsed() < MISSING_TIME,
                "a daemon on {} stopped",
                board.name
            );
            sleep(pause).await;
            continue;
        }
        let round = timeout(round, readiness::check_cluster(folder, &client, &lab)).await;
        last_whole = Instant::now();
        let Err(lack) = round.unwrap_or_else(|_| Err(anyhow!("the API does not answer"))) else {
            return Ok(());
        };
        ensure!(Instant::now() < deadline, "after {limit:?}, {lack:#}");
        spinner.set_message(format!("waiting: {lack:#}"));
        sleep(pause).await;
    }
}

/// The end of the supervisor's log if it failed, and otherwise of each board's.
fn last_words(folder: &Folder, plan: Plan) -> String {
    let own = logs::tail(&folder.path(Entry::Log), LINES_SHOWN);
    if own.contains("error: ") {
        return format!("\n{own}");
    }
    let mut words = String::new();
    for board in plan.boards() {
        let tail = logs::tail(&folder.board_log(&board.name), LINES_SHOWN);
        words += &format!("\n\n{}:\n{tail}", board.name);
    }
    words + &format!("\n\nThe whole logs: `{}`", folder.command("logs BOARD"))
}

#[cfg(test)]
mod tests {
    use quorumpi_api::timing::Profile;

    use super::*;

    #[test]
    fn a_resumed_lab_keeps_its_boards_but_may_change_its_timing() {
        let folder = Folder::new("/lab".as_ref()).unwrap();
        let existing = Plan {
            control_planes: 5,
            workers: 0,
            timing: Profile::Slow,
            ..Plan::default()
        };
        let resume = |args| settle(&folder, Some(existing), &args, None);
        assert_eq!(resume(UpArgs::default()).unwrap(), existing);
        let timing = Some(Profile::Fast);
        assert_eq!(
            resume(UpArgs {
                timing,
                ..UpArgs::default()
            })
            .unwrap()
            .timing,
            Profile::Fast
        );
        let error = resume(UpArgs {
            workers: Some(2),
            ..UpArgs::default()
        })
        .unwrap_err();
        assert!(
            error.to_string().contains("--control-planes 5 --workers 0"),
            "{error}"
        );
    }
}
