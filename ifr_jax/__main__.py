from ifr_jax import process


def run() -> None:
    """The `ifr` program."""
    process.restart_with_tuned_allocator()
    process.cache_compilations()
    process.end_on_second_interrupt()
    from ifr_jax.cli import main

    main()


if __name__ == "__main__":
    run()
