//! Finds libpdlquant.so: in `PDLQ_LIB_DIR`, or else through pkg-config.

use std::{env, path::PathBuf, process::Command};

fn ask_pkg_config() -> Option<PathBuf> {
    let program = env::var_os("PKG_CONFIG").unwrap_or_else(|| "pkg-config".into());
    let output = Command::new(program).args(["--variable=libdir", "pdlquant"]).output().ok()?;
    let answer = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| answer.trim().replace("\\ ", " ").into())
}

fn main() -> Result<(), String> {
    for variable in ["PDLQ_LIB_DIR", "PKG_CONFIG", "PKG_CONFIG_PATH"] {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    let folder = env::var_os("PDLQ_LIB_DIR").map(PathBuf::from).or_else(ask_pkg_config).ok_or(
        "pkg-config does not know pdlquant. Add <prefix>/lib/pkgconfig to PKG_CONFIG_PATH, \
         or set PDLQ_LIB_DIR to the folder of libpdlquant.so",
    )?;
    let shown = folder.display();
    if !folder.is_absolute() || !folder.join("libpdlquant.so").exists() {
        return Err(format!("{shown} is not the absolute path of a folder that holds libpdlquant.so"));
    }
    println!("cargo::rustc-link-search=native={shown}");
    println!("cargo::rustc-link-lib=dylib=pdlquant");
    // Cargo gives the run path only to this crate's tests and examples. A dependent's build script reads
    // the folder from DEP_PDLQUANT_LIB_DIR.
    println!("cargo::rustc-link-arg=-Wl,-rpath,{shown}");
    println!("cargo::metadata=lib_dir={shown}");
    Ok(())
}
