// Stands in for a kubelet. Like the real one, it exits if a path that its flags name is missing.
// It also exits if its input holds the number 13579, which no check can foresee.
#include <arpa/inet.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SOCKET "/var/lib/kubelet/device-plugins/kubelet.sock"

static char input[65536];

// Adds a file to `input` as a document of YAML. Returns whether it could be read.
static int read_file(const char *path) {
    int file = open(path, O_RDONLY);
    strcat(input, "\n---\n");
    size_t used = strlen(input);
    return read(file, input + used, sizeof input - used - 1) >= 0 && close(file) == 0;
}

static int read_folder(const char *path) {
    char pattern[4096];
    glob_t found = {0};
    snprintf(pattern, sizeof pattern, "%s/*.conf", path);
    glob(pattern, 0, NULL, &found);
    for (size_t each = 0; each < found.gl_pathc; each++) {
        read_file(found.gl_pathv[each]);
    }
    return access(path, R_OK) == 0;
}

// Holds a connection to the port that /run/api-port names, as a kubelet does to its API server.
// The number 24680 in its input keeps it from that.
static void stay_connected(void) {
    for (int port; strstr(input, "24680") == NULL; usleep(100000)) {
        FILE *file = fopen("/run/api-port", "r");
        if (!file || fscanf(file, "%d", &port) != 1 || fclose(file)) {
            return;
        }
        struct sockaddr_in server = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
        int connection = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(connection, (struct sockaddr *)&server, sizeof server) == 0) {
            recv(connection, &port, 1, 0);
        }
        close(connection);
    }
}

int main(int argc, char **argv) {
    const char *config = NULL, *folder = NULL;
    int is_doomed = !getenv("INVOCATION_ID");
    for (char **flag = argv + 1; *flag; flag++) {
        if (strcmp(*flag, "--version") == 0) {
            return !read_file("/etc/kubelet-version") || fputs(input, stdout) < 0;
        }
        config = strncmp(*flag, "--config=", 9) ? config : *flag + 9;
        folder = strncmp(*flag, "--config-dir=", 13) ? folder : *flag + 13;
        is_doomed |= strstr(*flag, "13579") != NULL;
    }
    if ((config && !read_file(config)) || (folder && !read_folder(folder))) {
        fputs("Error: failed to load its config\n", stderr);
        return 1;
    }
    if (is_doomed || strstr(input, "13579")) {
        return 1;
    }
    // A test can tell from this copy what the kubelet got, whatever has become of its files since.
    FILE *copy = fopen("/run/kubelet-input.yaml", "w");
    fputs(input, copy);
    fclose(copy);
    usleep(20000);
    mkdir("/var/lib/kubelet/device-plugins", 0755);
    unlink(SOCKET);
    close(creat(SOCKET, 0600));
    stay_connected();
    return pause();
}
