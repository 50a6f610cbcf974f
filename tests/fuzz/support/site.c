#include "site.h"

#include "fuzz.h"

#include <fts.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#define INI                                                                                        \
    "[server]\ncache_size = 1MiB\ntrusted_proxies = unix, 10.0.0.0/8\n"                            \
    "[listen front]\naddress = unix:front\nproxy_protocol = on\n"                                  \
    "[route /]\nfiles = www\nlisting = on\nchecksums = on\n"                                       \
    "[route /spa]\nfiles = www\nspa = on\nclean_urls = on\nerror_page = 404 /a.txt\ncors = *\n"    \
    "cache_control = /docs/*.html max-age=1\nheader = X-A: b\nheader = Server:\nindex = a, "       \
    "index.html\n"                                                                                 \
    "[route /store]\nstore = store\nanonymous_writes = on\nsync = off\nmax_body = 550k\n"          \
    "[route /store/named]\nstore = store\nwrite_tokens = tokens\nsync = off\nmax_size = 1G\n"      \
    "content_addressed = sha256\nlisting = on\nchecksums = on\n"                                   \
    "[route /shared]\nrespond = a\ncors = http://b\ncors_credentials = on\nrate_limit = 3/s\n"     \
    "[route /hash]\napi = hash\nmax_body = 550k\n"                                                 \
    "[route /app]\nproxy = unix:back\nstream_timeout = 70s\n"                                      \
    "[route /strip]\nproxy = unix:back\nstrip_prefix = on\nmax_body = 100\nstream_timeout = 70s\n" \
    "[route /app/private]\nrespond = private\nbasic_auth = users\ndeny = 192.0.2.9\n"              \
    "[route /moved]\nredirect = /new\nkeep_path = on\n"                                            \
    "[route *.example.com/]\nredirect = https\n"

/* The password is "secret". */
#define USERS "ann:$2y$04$r4KtzMv1v/9Qe6DpWxpX1eUqXniELtMW5DLXTnrakeowbpYC/bZdG\n"

static char site_directory[] = "/tmp/reactord-fuzz-XXXXXX";
static int inotify_descriptor, store_watch;

const char *site_get_path(const char *name)
{
    return arena_printf(&fuzz_arena, "%s/%s", site_directory, name).data;
}

static void create_directory(const char *name)
{
    REQUIRE(mkdir(site_get_path(name), 0755) == 0, "mkdir succeeds");
}

static void create_file(const char *name, const char *text, size_t repeat_count)
{
    FILE *file = fopen(site_get_path(name), "w");
    REQUIRE(file, "fopen creates the file");
    while (repeat_count--)
        fputs(text, file);
    fclose(file);
}

static void create_symlink(const char *name, const char *target)
{
    REQUIRE(symlink(target, site_get_path(name)) == 0, "symlink succeeds");
}

static void empty_directory(const char *path)
{
    FTS *walk = fts_open((char *[]){(char *)path, nullptr}, FTS_PHYSICAL, nullptr);
    for (const FTSENT *entry; (entry = fts_read(walk));)
        if (entry->fts_level > 0 && entry->fts_info != FTS_D)
            REQUIRE(remove(entry->fts_accpath) == 0, "remove succeeds for each directory entry");
    fts_close(walk);
}

static void remove_site(void)
{
    empty_directory(site_directory);
    rmdir(site_directory);
}

static void populate_store(void)
{
    create_file("store/old", "old\n", 1);
    create_symlink("store/out", "../outside");
    create_symlink("store/leak", "../outside/secret");
}

static void populate_roots(void)
{
    const char *directories[] = {"www", "www/list", "www/docs", "www/.git", "store", "outside"};
    for (size_t index = 0; index < COUNT_OF(directories); index++)
        create_directory(directories[index]);
    create_file("outside/secret", "secret\n", 1);
    create_file("www/.git/secret", "secret\n", 1);
    create_file("www/index.html", "<p>A page that is worth compressing.\n", 40);
    create_file("www/docs/index.html", "<p>Docs\n", 1);
    create_file("www/a.txt", "0123456789", 3);
    create_file("www/empty", "", 0);
    create_file("www/big.bin", "too large to cache\n", 15000);
    create_file("www/list/<b> & \"c\"", "odd\n", 1);
    create_symlink("www/list/in", "../a.txt");
    create_symlink("www/out", "../outside");
    create_symlink("www/leak", site_get_path("outside/secret"));
    create_symlink("www/git", ".git");
    create_symlink("www/loop", "loop");
    populate_store();
}

static int add_watch(const char *name, uint32_t events)
{
    int watch_descriptor = inotify_add_watch(inotify_descriptor, site_get_path(name), events);
    REQUIRE(watch_descriptor >= 0, "inotify_add_watch succeeds");
    return watch_descriptor;
}

struct config *site_create(void)
{
    REQUIRE(mkdtemp(site_directory), "mkdtemp succeeds");
    atexit(remove_site);
    populate_roots();
    create_file("users", USERS, 1);
    create_file("tokens", "0123456789abcdef0123\n", 1);
    uint32_t change_events = IN_CREATE | IN_DELETE | IN_MOVE | IN_MODIFY;
    inotify_descriptor = inotify_init1(IN_NONBLOCK);
    add_watch("outside", change_events | IN_OPEN);
    add_watch("www/.git", change_events | IN_OPEN);
    add_watch("www", change_events);
    store_watch = add_watch("store", change_events);
    struct error_message error_message;
    struct config *config = config_parse(STR(INI), str_from(site_get_path("ini")), &error_message);
    REQUIRE(config, error_message.text);
    return config;
}

/* Drains the inotify events. Returns whether the store has changed. */
static bool read_events(void)
{
    alignas(struct inotify_event) char events[4 * KIB];
    bool changed = false;
    for (ssize_t length; (length = read(inotify_descriptor, events, sizeof events)) > 0;
         changed = true) {
        for (char *next = events; next < events + length;) {
            const struct inotify_event *event = (void *)next;
            REQUIRE(event->wd == store_watch, "no path leaves the root");
            next += sizeof *event + event->len;
        }
    }
    return changed;
}

void site_check_and_reset(void)
{
    if (!read_events())
        return;
    empty_directory(site_get_path("store"));
    populate_store();
    read_events();
}

void site_invalidate_cache(void)
{
    chmod(site_get_path("www"), 0755);
}
