/* Reading certificates and keys, and saying what is wrong with them. It runs on the task pool. */
#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>
#include <sys/stat.h>

#include "os/log.h"
#include "tls/context.h"

/* A pipe or a device might never end, and could not be read again. */
static int open_regular(FILE **out, const char *path)
{
    struct stat status;

    if (stat(path, &status) < 0)
        return -errno;
    if (!S_ISREG(status.st_mode))
        return S_ISDIR(status.st_mode) ? -EISDIR : -EINVAL;
    *out = fopen(path, "re");
    return *out ? 0 : -errno;
}

static int open_file(FILE **out, const char *role, const char *path, struct problem *problem)
{
    const int error = open_regular(out, path);

    if (!error)
        return 0;
    return problem_set(problem, error, "give the path of a PEM file that this user may read",
                       "cannot read the %s file %s: %s", role, path,
                       error == -EINVAL ? "Not a regular file" : strerror(-error));
}

/* OpenSSL would ask at the terminal. */
/* NOLINTNEXTLINE(readability-non-const-parameter): OpenSSL's signature */
static int refuse_passphrase(char *passphrase, int size, int writing, void *was_asked)
{
    *(bool *)was_asked = true;
    return -1;
}

/* OpenSSL passes over a certificate whose BEGIN line is indented or mistyped. */
static int count_end_lines(FILE *file)
{
    char line[256];
    int count = 0;

    rewind(file);
    while (fgets(line, sizeof line, file))
        count += line[strspn(line, " \t")] == '-' && strstr(line, "-END ") &&
                 strstr(line, " CERTIFICATE-");
    return count;
}

int tls_read_certificates(STACK_OF(X509) * *out, const char *role, const char *path,
                          struct problem *problem)
{
    FILE *file = NULL;
    const int error = open_file(&file, role, path, problem);

    if (error)
        return error;
    *out = sk_X509_new_null();
    for (X509 *one; (one = PEM_read_X509_AUX(file, NULL, refuse_passphrase, &(bool){0}));) {
        if (sk_X509_push(*out, one) <= 0) {
            X509_free(one);
            fclose(file);
            return problem_no_memory(problem);
        }
    }

    const int end_lines = count_end_lines(file);

    fclose(file);
    if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
        return problem_set(problem, -EINVAL, "copy the file again, whole",
                           "certificate %d in the %s file %s is damaged: %s", sk_X509_num(*out) + 1,
                           role, path, tls_take_reason());
    ERR_clear_error();
    if (sk_X509_num(*out) < end_lines)
        return problem_set(
            problem, -EINVAL,
            "begin each with -----BEGIN CERTIFICATE----- alone on a line, not indented",
            "only %d of the %d certificates in the %s file %s can be read", sk_X509_num(*out),
            end_lines, role, path);
    if (sk_X509_num(*out) > 0)
        return 0;
    return problem_set(problem, -EINVAL,
                       "it needs a line -----BEGIN CERTIFICATE-----; convert DER with openssl x509",
                       "the %s file %s holds no PEM certificate", role, path);
}

static int read_key(EVP_PKEY **out, const char *path, struct problem *problem)
{
    FILE *file = NULL;
    bool encrypted = false;
    const int error = open_file(&file, "key", path, problem);

    if (error)
        return error;
    *out = PEM_read_PrivateKey(file, NULL, refuse_passphrase, &encrypted);
    fclose(file);
    if (*out)
        return 0;
    if (encrypted)
        return problem_set(problem, -EINVAL, "remove the passphrase with openssl pkey",
                           "the key file %s is encrypted", path);
    return problem_set(problem, -EINVAL,
                       "give the file that has PRIVATE KEY in it; convert DER with openssl pkey",
                       "the key file %s holds no whole PEM private key", path);
}

/* Only a warning: this machine's clock may be the one that is wrong. */
static void check_dates(const X509 *certificate, const char *path)
{
    if (X509_cmp_current_time(X509_get0_notAfter(certificate)) < 0)
        weft_log(WEFT_WARNING, "the certificate has expired", "file", path);
    else if (X509_cmp_current_time(X509_get0_notBefore(certificate)) > 0)
        weft_log(WEFT_WARNING, "the certificate is not valid yet", "file", path);
}

/* Whether another of the certificates is the one that they are there to vouch for. */
static bool is_intermediate(X509 *certificate, const STACK_OF(X509) * others, const EVP_PKEY *key)
{
    for (int i = 0; i < sk_X509_num(others); i++) {
        X509 *other = sk_X509_value(others, i);

        if (!X509_check_private_key(other, key) &&
            (X509_check_issued(certificate, other) == X509_V_OK ||
             (X509_check_ca(certificate) && !X509_check_ca(other) &&
              X509_check_issued(other, certificate) != X509_V_OK)))
            return true;
    }
    return false;
}

int tls_read_identity(struct identity *out, const struct identity_files *files,
                      struct problem *problem)
{
    int error = tls_read_certificates(&out->chain, "certificate", files->certificate, problem);

    if (!error)
        error = read_key(&out->key, files->key, problem);
    if (error)
        return error;

    /* Bundles come in either order. */
    for (int i = 0; i < sk_X509_num(out->chain); i++) {
        if (X509_check_private_key(sk_X509_value(out->chain, i), out->key)) {
            out->certificate = sk_X509_delete(out->chain, i);
            if (is_intermediate(out->certificate, out->chain, out->key))
                return problem_set(
                    problem, -EINVAL, "give the key that the certificate was issued for",
                    "the key in %s does not match the certificate in %s, but one of its issuers",
                    files->key, files->certificate);
            check_dates(out->certificate, files->certificate);
            ERR_clear_error();
            return 0;
        }
    }
    return problem_set(problem, -EINVAL, "give the key that the certificate was issued for",
                       "the key in %s does not match the certificate in %s", files->key,
                       files->certificate);
}
