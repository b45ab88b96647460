//! GPUs, on a mock: device files that are `/dev/null` under other names, and a driver that only keeps their rules.

use potluck_resources::launcher::Launch;

use super::bench::guest;
use super::hosts::on_each_host;
use crate::harness::*;

const NAME_THREAD: &str = r#"printf cuda > /proc/self/task/$$/comm && echo "$(</proc/$$/comm)""#;

#[test]
fn a_guest_with_a_gpu_may_name_its_threads_and_change_nothing_else_in_proc() {
    on_each_host(|bench, _| {
        let with_gpu = |script| Launch { gpu_devices: vec!["/dev/zero".into()], ..guest(script) };
        assert_eq!(bench.output(with_gpu(NAME_THREAD)), "cuda\n");
        assert_eq!(bench.output(with_gpu("echo kept > file; echo more >> file; cat file")), "kept\nmore\n");
        for refused in ["echo 999 > /proc/self/oom_score_adj", "echo x > /proc/self/task/$PPID/comm"] {
            assert!(!bench.run(with_gpu(refused)).succeeded(), "{refused}");
        }
        assert!(!bench.run(guest(NAME_THREAD)).succeeded());
    });
}

#[test]
fn requiring_a_gpu_without_asking_for_one_is_warned_of() {
    let work = Folder::new();
    let node = Grid::new().node("ada").cpus(1).config("resources.gpus = 1").start();
    let warns = |options: &[&str]| {
        let run = node.potluck(["run", "--once"]).args(options).args(["true"]).dir(&work).ok();
        run.stderr.contains("add --gpus 1")
    };
    assert!(warns(&["--require", "gpu && cpus > 0"]) && warns(&["--require", "gpus >= 1"]));
    assert!(!warns(&["--require", "gpu", "--gpus", "1"]) && !warns(&["--require", "!(gpu = t4)"]));
}

/// The start of a command that runs the rest on a machine with these devices, which `setup` makes in its `/dev`.
fn machine(setup: &str) -> [String; 6] {
    let script = format!(
        r#"mount -t tmpfs -o mode=755 tmpfs /dev; cd /dev; mkdir shm; ln -s /proc/self/fd fd
        device() {{ mknod -m "${{4:-666}}" "$1" c "$2" "$3"; }}
        device null 1 3; device zero 1 5; device random 1 8; device urandom 1 9; device fuse 10 229
        {setup}
        cd "$OLDPWD"; exec "$@""#
    );
    ["unshare", "--mount", "sh", "-ec", &script, "sh"].map(String::from)
}

/// Has a T4 and an A100, and a driver in `driver`.
fn nvidia_machine(driver: &Folder) -> [String; 6] {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/isolation/mock_cuda.c");
    driver.script(
        "nvidia/bin/nvidia-smi",
        "echo '0, GPU-aaaa, 00000000:17:00.0, 15360, Tesla T4'; echo '1, GPU-bbbb, 00000000:65:00.0, 81920, NVIDIA A100-SXM4-80GB'",
    );
    let build = format!(
        "mkdir nvidia/lib64; cc -shared -fPIC -o nvidia/lib64/libcuda.so.1 {source}; chmod -R a+rX ."
    );
    Command::bash(&build).dir(driver).ok();
    machine(&format!(
        "for name in nvidia0 nvidia1 nvidiactl nvidia-uvm; do device $name 1 3; done
        mount --bind {} /usr/local; export PATH=/usr/local/nvidia/bin:$PATH POTLUCK_LEND__SOFTWARE=/usr/local/nvidia",
        driver.display()
    ))
}

#[test]
#[ignore = "needs root, to make devices"]
fn a_guest_opens_only_the_gpu_that_it_holds_and_never_one_that_the_owner_kept() {
    let (grid, driver, work) = (Grid::new(), Folder::new(), Folder::new());
    let host = grid.node("host").cpus(2).config("resources.gpus = 2").env("CUDA_VISIBLE_DEVICES", "1");
    let host = host.under(nvidia_machine(&driver)).start();
    let home = grid.node("home").cpus(0).contact(&host).start();
    home.wait_to_find(&["host"]);
    assert!(host.potluck(["status", "--json"]).ok().stdout.contains("this node sees 1"));
    assert_eq!(home.find(&["gpus = 1 && gpu = a100 && gpu_memory >= 80GiB"]), ["host"]);

    let run = |options: &[&str], script: &str| {
        home.potluck(["run", "--once"]).args(options).args([script]).dir(&work).ok().stdout
    };
    let look =
        "for n in 0 1 ctl; do : 2>/dev/null <> /dev/nvidia$n && echo $n; done; printenv CUDA_VISIBLE_DEVICES";
    for share in ["--no-share", "--share"] {
        assert_eq!(run(&[share, "--gpus", "1"], look), "1\nctl\nGPU-bbbb\n");
        assert_eq!(run(&[share], look), "\n");
        assert_eq!(run(&[share, "--gpus", "1"], NAME_THREAD), "cuda\n");
    }
    let load = r#"python3 -c 'import ctypes; print(ctypes.CDLL("libcuda.so.1").cuInit(0))'"#;
    assert_eq!(run(&["--share", "--gpus", "1", "--env", "PATH=/usr/bin:/bin"], load), "0\n");
}

#[test]
#[ignore = "needs root, to make devices"]
fn init_and_doctor_find_the_gpus_and_doctor_tries_cuda_in_a_guest() {
    let (driver, home) = (Folder::new(), Folder::new());
    let [program, wrapper @ ..] = nvidia_machine(&driver);
    let potluck =
        |words: &[&str]| Command::new(&program).args(&wrapper).args([BUILT_BINARY]).args(words).home(&home);
    potluck(&["init", "--listen", "127.0.0.1:0"])
        .ok()
        .says("2 GPUs (Tesla T4 with 15.0 GiB, NVIDIA A100")
        .says("gpus = 2");
    assert!(potluck(&["doctor"]).run().stdout.contains("set `gpus = 2`"));
    let proof = potluck(&["doctor", "--cuda"]).ok().stdout;
    assert!(proof.contains("GPU 0: mock 0") && proof.contains("GPU 1: mock 1"), "{proof}");

    std::fs::remove_file(driver.join("nvidia/lib64/libcuda.so.1")).unwrap();
    assert!(potluck(&["doctor", "--cuda"]).run().exits(1).stdout.contains("libcuda.so.1"));
}

#[test]
#[ignore = "needs root, to make devices"]
fn guests_get_the_devices_of_rocm_and_of_wsl() {
    let work = Folder::new();
    let rocm = r#"mkdir dri; for name in kfd dri/renderD128 dri/renderD129; do device $name 1 3 660; chgrp 4321 $name; done
        mount -t tmpfs tmpfs /sys/class; nodes=/sys/class/kfd/kfd/topology/nodes; mkdir -p $nodes/0 $nodes/1 $nodes/2
        echo 'simd_count 0' > $nodes/0/properties
        for n in 1 2; do printf 'simd_count 8\ngfx_target_version 90010\ndrm_render_minor %s\n' $((127 + n)) > $nodes/$n/properties; done
        export ROCR_VISIBLE_DEVICES=1"#;
    let look = "for name in kfd dri/renderD128 dri/renderD129 dxg; do : 2>/dev/null <> /dev/$name && echo $name; done; :";
    for (setup, label, usable) in
        [(rocm, "gfx90a", "kfd\ndri/renderD129\n"), ("device dxg 1 3", "yes", "dxg\n")]
    {
        let grid = Grid::new();
        let host = grid.node("host").cpus(1).config("resources.gpus = 1").under(machine(setup)).start();
        let home = grid.node("home").cpus(0).contact(&host).start();
        let run =
            home.potluck(["run", "--once", "--gpus", "1", "--require", &format!("gpu = {label}"), look]);
        assert_eq!(run.dir(&work).ok().stdout, usable);
    }
}
