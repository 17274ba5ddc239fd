/* The link, the device's failures, and the events that tell of them. */
#include <rte_alarm.h>
#include <rte_timer.h>
#include <unistd.h>

#include "model.h"

enum {
    LINK_WAIT_MS = 9000, /* as rte_eth_link_get documents */
    LINK_POLL_MS = 100,
    KEEP_ALIVE_SECONDS = 3,
    RECOVERY_MS = 500,
};

/* The ethdev library exports these for drivers, and declares them in a header that is not shipped.
 */
struct rte_eth_dev *rte_eth_dev_allocated(const char *name);
int rte_eth_dev_callback_process(struct rte_eth_dev *dev, enum rte_eth_event_type event,
                                 void *ret_param);

static struct rte_timer watchdog;
static _Atomic uint64_t failed_at; /* in timer cycles; 0 once the watchdog has reported it */

static void raise_event(enum rte_eth_event_type event)
{
    char name[RTE_ETH_NAME_MAX_LEN];

    if (rte_eth_dev_get_name_by_port(PORT, name) == 0)
        rte_eth_dev_callback_process(rte_eth_dev_allocated(name), event, NULL);
}

/* Real drivers raise their events on the EAL's interrupt thread, which also runs alarms. */
static void on_interrupt_thread(unsigned delay_ms, rte_eal_alarm_callback function)
{
    if (rte_eal_alarm_set(1 + delay_ms * UINT64_C(1000), function, NULL) != 0)
        abort();
}

static void report_link(void *unused)
{
    if (nic.config.intr_conf.lsc)
        raise_event(RTE_ETH_EVENT_INTR_LSC);
}

void set_link(bool up)
{
    nic.link_up = up;
    on_interrupt_thread(0, report_link);
}

static void finish_negotiating(void *unused)
{
    set_link(true);
}

int rte_eth_link_get_nowait(uint16_t port_id, struct rte_eth_link *link)
{
    const bool up = nic.link_up;

    memset(link, 0, sizeof *link);
    link->link_speed = up ? RTE_ETH_SPEED_NUM_10G : RTE_ETH_SPEED_NUM_NONE;
    link->link_duplex = RTE_ETH_LINK_FULL_DUPLEX;
    link->link_status = up;
    return 0;
}

int rte_eth_link_get(uint16_t port_id, struct rte_eth_link *link)
{
    /* With link interrupts on, the library answers from what it last heard. */
    for (unsigned waited = 0; waited < LINK_WAIT_MS && !nic.link_up && !nic.config.intr_conf.lsc;
         waited += LINK_POLL_MS)
        usleep(LINK_POLL_MS * 1000);
    return rte_eth_link_get_nowait(port_id, link);
}

static void check_keep_alive(struct rte_timer *timer, void *unused)
{
    if (!failed_at || rte_get_timer_cycles() - failed_at < KEEP_ALIVE_SECONDS * rte_get_timer_hz())
        return;
    failed_at = 0;
    raise_event(RTE_ETH_EVENT_INTR_RESET);
}

static void finish_recovering(void *unused)
{
    nic.failed = false;
    raise_event(RTE_ETH_EVENT_RECOVERY_SUCCESS);
}

static void report_failure(void *unused)
{
    switch (nic.profile->failure) {
    case FAILURE_UNREPORTED:
        break;
    case FAILURE_RESET_EVENT:
        raise_event(RTE_ETH_EVENT_INTR_RESET);
        break;
    case FAILURE_WATCHDOG:
        failed_at = rte_get_timer_cycles();
        break;
    case FAILURE_SELF_RECOVERY:
        raise_event(RTE_ETH_EVENT_ERR_RECOVERING);
        on_interrupt_thread(RECOVERY_MS, finish_recovering);
        break;
    case FAILURE_REMOVAL_EVENT:
        if (nic.config.intr_conf.rmv)
            raise_event(RTE_ETH_EVENT_INTR_RMV);
        break;
    }
}

void fail_device(void)
{
    nic.failed = true;
    on_interrupt_thread(0, report_failure);
}

void faults_probe(void)
{
    if (nic.profile->failure != FAILURE_WATCHDOG)
        return;
    rte_timer_subsystem_init();
    rte_timer_init(&watchdog);
}

void faults_start(void)
{
    /* It runs only if the program calls rte_timer_manage, and on this same lcore. */
    if (nic.profile->failure == FAILURE_WATCHDOG)
        rte_timer_reset(&watchdog, rte_get_timer_hz(), PERIODICAL, rte_lcore_id(), check_keep_alive,
                        NULL);
    if (nic.link_delay_ms > 0)
        on_interrupt_thread(nic.link_delay_ms, finish_negotiating);
    else
        nic.link_up = true;
}

void faults_stop(void)
{
    if (nic.profile->failure == FAILURE_WATCHDOG)
        rte_timer_stop_sync(&watchdog);
    rte_eal_alarm_cancel(finish_negotiating, NULL);
    failed_at = 0;
    nic.link_up = false;
}
