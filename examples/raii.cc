// C++ on Weft: a server that divides the two numbers on each line, with RAII and exceptions.
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <system_error>
#include <weft/weft.h>

namespace
{

// Weft's calls return a negative errno.
template <typename Result> Result check(Result result)
{
    if (result < 0)
        throw std::system_error(static_cast<int>(-result), std::generic_category());
    return result;
}

// An exception must not leave a function that Weft calls, so this turns it into a result.
template <void (*serve)(weft_conn *)> int catching(weft_conn *conn, void *) noexcept
{
    try {
        serve(conn);
        return 0;
    } catch (const std::system_error &error) {
        return -error.code().value();
    } catch (const std::exception &error) {
        weft_log(WEFT_ERROR, "a handler failed", "cause", error.what());
        return -EIO;
    }
}

// A destructor may wait, even while an exception unwinds the fiber.
struct cancel_and_join {
    void operator()(weft_fiber *fiber) const
    {
        weft_cancel(fiber);
        weft_shielded(
            [](void *own) {
                return weft_join(static_cast<weft_fiber *>(own), nullptr, WEFT_FOREVER);
            },
            fiber);
    }
};

using scoped_fiber = std::unique_ptr<weft_fiber, cancel_and_join>;

scoped_fiber spawn(int (*fn)(void *), void *arg)
{
    weft_fiber *fiber;

    check(weft_spawn(&fiber, fn, arg));
    return scoped_fiber(fiber);
}

int send_heartbeats(void *conn) noexcept
{
    while (weft_sleep(10 * WEFT_SECOND) == 0 &&
           weft_write(static_cast<weft_conn *>(conn), "\n", 1, WEFT_FOREVER) == 1)
        continue;
    return 0;
}

unsigned long divide(const std::string &line)
{
    unsigned long dividend, divisor;

    if (!(std::istringstream(line) >> dividend >> divisor))
        throw std::invalid_argument("expected two numbers");
    if (divisor == 0)
        throw std::invalid_argument("cannot divide by zero");
    return dividend / divisor;
}

void send_line(weft_conn *conn, std::string text)
{
    text += '\n';
    check(weft_write(conn, text.data(), text.size(), weft_after(30 * WEFT_SECOND)));
}

void serve_divisions(weft_conn *conn)
{
    const scoped_fiber heartbeat = spawn(send_heartbeats, conn);
    char line[256];

    while (const ssize_t size = check(
               weft_read_until(conn, line, sizeof line, "\n", weft_after(60 * WEFT_SECOND)))) {
        try {
            send_line(conn, std::to_string(divide({line, static_cast<size_t>(size)})));
        } catch (const std::invalid_argument &mistake) {
            // Each fiber has its own exceptions, so waiting here is safe.
            send_line(conn, std::string("error: ") + mistake.what());
        }
    }
}

} // namespace

int main(int argc, char **argv)
{
    return weft_main(
        argc, argv, [](void *) { return weft_serve(":7000", catching<serve_divisions>, nullptr); },
        nullptr);
}
