/*
 * Fibers that wait while they catch or unwind. With --simulate they run on a simulated host. It
 * aborts if one sees an exception that is not its own.
 */
#include <cassert>
#include <cstring>
#include <exception>
#include <stdexcept>
#include <string>
#include <weft/sim.h>
#include <weft/weft.h>

namespace
{

constexpr int FIBERS = 4;

bool has_no_exception()
{
    return !std::current_exception() && std::uncaught_exceptions() == 0;
}

void let_others_run()
{
    weft_yield();
    weft_sleep(WEFT_MILLISECOND);
}

/* Precondition: the caller is in a catch. */
void check_current_is(const std::string &name)
{
    try {
        throw;
    } catch (const std::exception &again) {
        assert(name == again.what());
    }
}

struct waits_while_unwinding {
    ~waits_while_unwinding()
    {
        let_others_run();
        assert(std::uncaught_exceptions() == 1);
    }
};

void wait_with_exceptions()
{
    const std::string name = std::to_string(reinterpret_cast<uintptr_t>(weft_self()));

    assert(has_no_exception());
    try {
        const waits_while_unwinding guard;

        throw std::runtime_error(name);
    } catch (...) {
        try {
            throw std::runtime_error(name + " inner");
        } catch (...) {
            let_others_run();
            check_current_is(name + " inner");
        }
        let_others_run();
        check_current_is(name);
    }
    let_others_run();
    assert(has_no_exception());
}

int work(void *)
{
    wait_with_exceptions();
    return 0;
}

/* Calls are jobs: they share a stack until one waits. */
int call(void *)
{
    const unsigned next = (weft_reactor_id() + 1) % weft_reactor_count();

    return weft_call_on(next, work, nullptr, nullptr, WEFT_FOREVER);
}

int run_fibers(void *)
{
    weft_fiber *fibers[2 * FIBERS];

    try {
        throw std::runtime_error("parent");
    } catch (...) {
        for (int i = 0; i < 2 * FIBERS; i++)
            assert(weft_spawn(&fibers[i], i < FIBERS ? work : call, nullptr) == 0);
        for (weft_fiber *fiber : fibers) {
            int result;

            assert(weft_join(fiber, &result, WEFT_FOREVER) == 0 && result == 0);
        }
        check_current_is("parent");
    }
    return 0;
}

int start(void *)
{
    int result;

    assert(weft_call_on_all(run_fibers, nullptr, &result, WEFT_FOREVER) == 0);
    return result;
}

/* The thread that steps the simulation has an exception too. */
int simulate()
{
    weft_sim_config config = {};
    weft_sim *sim;

    config.ip = "10.0.0.1/24";
    config.start = start;
    config.reactors = 2;
    assert(weft_sim_new(&sim, 1) == 0 && weft_sim_add(sim, nullptr, &config) == 0);
    try {
        throw std::runtime_error("simulator");
    } catch (...) {
        weft_sim_run(sim, WEFT_MILLISECOND);
        check_current_is("simulator");
    }
    weft_sim_run(sim, WEFT_FOREVER);
    return weft_sim_end(sim);
}

} // namespace

int main(int argc, char **argv)
{
    if (argc > 1 && std::strcmp(argv[1], "--simulate") == 0)
        return simulate();
    return weft_main(argc, argv, start, nullptr);
}
