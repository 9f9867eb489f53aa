fn main() -> std::process::ExitCode {
    layerhaul::cli::main()
}
