//! Schedules in plain words.

use serde_json::json;

use crate::compile;

const EXPRESSIONS: &str = "
@daily | at 00:00 every day | 每天 00:00
* * * * * | every minute | 每分钟
0/1 * * * * ? | every second | 每秒
*/15 * * * * * | every 15 seconds | 每15秒
30 * * * * * | at second 30 of every minute | 每分钟的第30秒
*/5 * * * * | every 5 minutes | 每5分钟
*/7 * * * * | at minutes 0, 7, 14 … 56 of every hour | 每小时的第0、7、14……56分
@hourly | every hour | 每小时
15 * * * * | at minute 15 of every hour | 每小时的第15分
5,35 */2 * * * | at minutes 5 and 35 of every 2nd hour | 0、2、4……22点的第5、35分
0 */6 * * * | every 6 hours | 每6小时
0 9-17 * * 1-5 | every hour from 09:00 to 17:00 on Monday to Friday | 每周一至周五 09:00 至 17:00 每小时
*/15 9-17 * * * | every 15 minutes from 09:00 to 17:45 | 09:00 至 17:45 每15分钟
30 9-17 * * * | at minute 30 of hours 9 to 17 | 9至17点的第30分
*/10 0-5,22,23 * * * | every 10 minutes of hours 0 to 5, 22 and 23 | 0至5、22、23点的每10分钟
* 3 * * * | every minute from 03:00 to 03:59 | 03:00 至 03:59 每分钟
* 0 9 * * * | every second of minute 0 of hour 9 | 9点的第0分内每秒
*/10 */5 * * * * | every 10 seconds of every 5th minute | 每5分钟内每10秒
0 9,17 * * 6,0 | at 09:00 and 17:00 on Saturday and Sunday | 每周六、周日 09:00、17:00
0 30 2 ? * FRIL | at 02:30 on the last Friday of each month | 每月最后一个周五 02:30
30 4 1,15 * 5 | at 04:30 on the 1st and the 15th of each month and also on Friday | 每月1、15日以及每周五 04:30
0 0 0 13 * FRI | at 00:00 on the 13th of each month if that is Friday | 每月13日（须为周五） 00:00
0 0 */2 * 1 | at 00:00 on every 2nd day from the 1st to the 31st of each month if that is Monday | 每月1、3、5……31日（须为周一） 00:00
0 0 1-7 1,7 * | at 00:00 on the 1st to the 7th of January and July | 1、7月1至7日 00:00
0 0 * 6-8 * | at 00:00 every day in June to August | 6至8月每天 00:00
0 0 18 LW * ? | at 18:00 on the last weekday of each month | 每月最后一个工作日 18:00
0 0 9 L-2 * ? | at 09:00 on the day 2 days before the last day of each month | 每月倒数第3天 09:00
0 0 9 15W * ? | at 09:00 on the weekday nearest the 15th of each month | 每月离15日最近的工作日 09:00
0 0 9 L-3W * ? | at 09:00 on the weekday nearest the day 3 days before the last day of each month | 每月离倒数第4天最近的工作日 09:00
15 0 9 ? NOV THU#4 2027-2030 | at 09:00:15 on the fourth Thursday of November in 2027 to 2030 | 2027至2030年11月第四个周四 09:00:15
0 0 0 1 1 ? 2027/2 | at 00:00 on the 1st of January in every 2nd year from 2027 to 2199 | 2027、2029、2031……2199年1月1日 00:00
0 */5 * * * | at 00:00, 05:00, 10:00, 15:00 and 20:00 every day | 每天 00:00、05:00、10:00、15:00、20:00
0 1-23/2 * * * | at minute 0 of hours 1, 3, 5 … 23 | 1、3、5……23点的第0分
5/15 * * * * ? | at seconds 5, 20, 35 and 50 of every minute | 每分钟的第5、20、35、50秒
";

#[test]
fn expressions_read_as_plain_words() {
    for line in EXPRESSIONS.trim().lines() {
        let text = line.split(" | ").next().unwrap();
        let schedule = compile(json!({"cron": text})).unwrap();
        assert_eq!(format!("{text} | {} | {}", schedule.describe(), schedule.describe_chinese()), line);
    }
}

#[test]
fn other_schedules_read_as_plain_words() {
    let bounded = json!({
        "every": "3600s", "zone": "Asia/Shanghai", "calendar": "workdays", "jitter": "300s",
        "start": "2027-01-01T00:00:00Z", "end": "2027-02-01T00:00:30Z",
    });
    for (schedule, english, chinese) in [
        (json!({"every": "5400s"}), "every 1 hour 30 minutes", "每1小时30分钟"),
        (json!({"every": "0.200s"}), "every 200 milliseconds", "每200毫秒"),
        (json!({"delay": "5s"}), "5 seconds after the previous run ends", "上次运行结束5秒后"),
        (
            json!({"at": "2027-03-01T01:00:00Z", "zone": "Asia/Shanghai"}),
            "once, at 2027-03-01 09:00",
            "仅在 2027-03-01 09:00 运行一次",
        ),
        (
            bounded,
            "every hour, on the days of calendar workdays, from 2027-01-01 08:00, until 2027-02-01 08:00:30, \
             up to 5 minutes later",
            "每1小时，仅限日历 workdays 中的日期，自 2027-01-01 08:00 起，至 2027-02-01 08:00:30 止，最多推迟5分钟",
        ),
    ] {
        let schedule = compile(schedule).unwrap();
        assert_eq!((schedule.describe(), schedule.describe_chinese()), (english.into(), chinese.into()));
    }
}
